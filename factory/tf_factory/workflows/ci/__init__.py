"""Writes a CI service's workflow for a matrix. The service then spreads the build over its machines."""
