"""The steps from a matrix to a verified package. Values go in and values come out, and no stage imports another."""
