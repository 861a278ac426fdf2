"""Catalogs of plugins: fetched when asked, stored in the home, and searched offline."""
