"""A profile's generations as they lie on disk."""
