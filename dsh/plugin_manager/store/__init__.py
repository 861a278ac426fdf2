"""A profile's generations on disk: build one, switch to it, and collect old ones."""
