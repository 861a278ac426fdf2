"""The dsh-base bundle: services, permissions and tools."""
