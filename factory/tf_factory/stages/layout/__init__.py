"""Lay out: decides which files and dependencies go into which package. Nothing here writes a file."""
