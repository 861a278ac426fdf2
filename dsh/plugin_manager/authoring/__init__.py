"""For a plugin's author: `plugin new` and `plugin check`."""
