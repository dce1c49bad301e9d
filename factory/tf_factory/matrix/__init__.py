"""Matrices: what people write in files and flags, as checked values."""
