"""The file tools. Each is its own plugin, and acts on the path that `permissions` checked."""
