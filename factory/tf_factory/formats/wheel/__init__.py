"""What a wheel and the binaries in it say about themselves."""
