"""Reads and rewrites the GPU modules in a binary.

Recipes carry this folder and run it with a Python as old as 3.6, so it imports nothing of ours.
"""
