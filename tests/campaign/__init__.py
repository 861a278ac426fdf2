"""Seeded random sequences of changes, over plugins with bad habits."""
