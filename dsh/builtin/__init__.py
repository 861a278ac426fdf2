"""The in-box plugins. They use only what any third party may use."""
