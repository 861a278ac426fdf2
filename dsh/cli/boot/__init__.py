"""The commands that boot a profile: `run`, `chat`, `tools`, and those that packages add."""
