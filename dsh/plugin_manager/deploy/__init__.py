"""Give a project's plugins to the other agents that its team uses."""
