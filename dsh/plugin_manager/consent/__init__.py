"""What a change does to the rows that protect the user, and the question about it."""
