"""Turns a matrix of TensorFlow variants into a verified conda channel."""

__version__ = "0.4.0"
