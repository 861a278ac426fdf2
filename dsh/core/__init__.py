"""The runtime that plugins plug into. It knows nothing of profiles or packages."""
