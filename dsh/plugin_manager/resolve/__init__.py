"""From requirements to pins: uv, indexes, and the explanation of a conflict."""
