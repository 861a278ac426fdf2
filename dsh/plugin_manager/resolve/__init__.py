"""From what the user typed to pins."""
