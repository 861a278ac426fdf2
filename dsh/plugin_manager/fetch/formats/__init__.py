"""Plugins written for other agents.

detect.py names a directory's format. That format's reader fills a `Description`, plugin.py gathers
the files that it points to, and wheel.py packs them. To add a format, write its reader, and list it
in detect.py and in plugin.py's `_READERS`.
"""
