"""The plugin's end of the pipe. It runs in the plugin's process, so it enforces nothing."""
