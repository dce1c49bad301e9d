"""A channel's packages, index and records, wherever they are kept. Nothing here solves or verifies."""
