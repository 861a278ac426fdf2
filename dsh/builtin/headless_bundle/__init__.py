"""The dsh-headless bundle: the app that runs one task."""
