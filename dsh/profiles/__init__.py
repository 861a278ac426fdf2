"""Profiles: where they are stored, how their rows are composed, and how one boots."""
