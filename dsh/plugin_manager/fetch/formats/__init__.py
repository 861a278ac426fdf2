"""Plugins written for other agents.

detect.py names a directory's format. That format's reader fills a `Description`, plugin.py gathers
the files that it points to, and wheel.py packs them. A format that is a manifest with skills,
commands, hooks and the like needs only an entry in layouts.py. For any other, write a reader, and
list it in detect.py and in plugin.py's `_describe`.
"""
