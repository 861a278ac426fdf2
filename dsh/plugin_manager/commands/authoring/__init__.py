"""For a plugin's author: `plugin new`, `plugin refresh` and `plugin check`."""
