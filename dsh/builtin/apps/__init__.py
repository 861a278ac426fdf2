"""The apps: plugins that drive a run and present it."""
