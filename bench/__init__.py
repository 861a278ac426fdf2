"""dsh beside its peers, on the same work: `uv run python -m bench`."""
