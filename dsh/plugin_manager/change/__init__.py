"""The transaction that every change to a profile goes through. Start at `apply`."""
