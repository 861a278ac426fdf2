"""The agent loop and the contract of the app that drives it."""
