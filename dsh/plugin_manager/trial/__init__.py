"""Boot a generation in a child process, and judge it."""
