"""Gradient-checked neural networks on a CPU."""
