"""`dsh plugin`. Its commands are grouped by what they must import."""
