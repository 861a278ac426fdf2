"""Contexts, events, effects and mounting."""
