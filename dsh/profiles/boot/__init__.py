"""From rows to mounted plugins, and the words for what stops that."""
