"""The file tools. Each is a plugin of its own, and acts on the path that `permissions` judged."""
