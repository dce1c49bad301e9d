"""Resolve: from a planned cell to everything that its packages are made from."""
