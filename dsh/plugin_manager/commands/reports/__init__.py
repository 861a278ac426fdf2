"""What is old or vulnerable: `plugin outdated` and `plugin audit`. Neither changes a profile."""
