"""Folders of photos."""

from nnframe.datasets.images.dataset import Images

__all__ = ["Images"]
