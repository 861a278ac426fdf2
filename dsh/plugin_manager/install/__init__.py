"""Run uv, and put files into an environment."""
