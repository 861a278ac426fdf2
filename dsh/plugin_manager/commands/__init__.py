"""What the command line calls: a module for each verb, or family of verbs."""
