"""Filter a command's Linux system calls, and make some of them on its behalf."""
