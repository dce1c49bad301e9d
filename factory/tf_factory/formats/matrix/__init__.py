"""Matrices as people write them in files and flags."""
