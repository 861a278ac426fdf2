"""Find the paths that commands may not read or may not write."""
