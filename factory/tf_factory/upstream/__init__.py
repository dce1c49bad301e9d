"""Obtain: the package index, what is known about its wheels, and downloading them."""
