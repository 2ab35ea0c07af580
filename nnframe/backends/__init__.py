"""The backend, and the ops through which built-in layers, costs and rules compute."""

from nnframe.backends.cpu import CPU

__all__ = ["CPU"]
