"""Let a confined process reach the hosts that it was granted, and no others."""
