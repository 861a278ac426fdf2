"""Plugins written for other agents, each made a wheel of data; and the catalogs that list them."""
