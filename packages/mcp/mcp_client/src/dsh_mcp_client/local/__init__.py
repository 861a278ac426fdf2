"""Servers that run on this machine: a plugin's in its sandbox, and the user's own unconfined."""
