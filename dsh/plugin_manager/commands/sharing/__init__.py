"""Export a profile, and import one."""
