"""Scripts that run in a builder's own environment, and so import nothing of the factory."""
