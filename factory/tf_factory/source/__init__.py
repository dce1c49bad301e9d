"""The source route: decides how to compile a cell, and turns the result into wheels for the other stages."""
