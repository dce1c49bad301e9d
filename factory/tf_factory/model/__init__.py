"""Immutable values, and pure rules over them. The only files that it reads are the tables that ship with it."""
