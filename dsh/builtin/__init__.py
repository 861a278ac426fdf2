"""The in-box plugins. They use only what any third party may use.

A plugin reaches another through its service, or through the names in that package's `__all__`.
Helpers that several plugins need are in `shared`.
"""
