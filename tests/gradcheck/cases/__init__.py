"""Correct layers, and layers with a planted bug: for the gradient check's benchmark and tests."""
