"""Plan: from a matrix, a lock or the user's own binaries to cells, each with its route."""
