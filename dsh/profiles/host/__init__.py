"""The installation that was run, and its dependency closure."""
