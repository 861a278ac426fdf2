"""Helpers that several in-box plugins need. Nothing here is a plugin, or imports one."""
