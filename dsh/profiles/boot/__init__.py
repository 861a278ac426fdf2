"""Turn rows into mounted plugins, and explain any row that fails."""
