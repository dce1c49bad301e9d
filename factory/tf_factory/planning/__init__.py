"""Plan: from a matrix, a lock or given binaries to cells, each with its route."""
