"""A project: dsh.toml, dsh.lock, and the sync that installs what they say."""
