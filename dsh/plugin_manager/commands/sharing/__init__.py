"""`profile export`, `profile import` and `profile copy`."""
