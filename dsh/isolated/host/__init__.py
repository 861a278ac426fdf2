"""dsh's end of the pipe. It treats every message as untrusted data."""
