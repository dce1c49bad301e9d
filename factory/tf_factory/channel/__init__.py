"""Publish: a channel's packages, index and records, wherever they are kept, and what is done with them later."""
