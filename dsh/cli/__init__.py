"""The command line: parse, call the rest of dsh, and print.

`dsh NAME` lives in the module or package NAME, except for the commands in boot/. menu.py lists
them all, and a command's module is imported only when the command is chosen.
"""
