"""The plugin manager: every change to a profile, as a transaction on top of uv."""
