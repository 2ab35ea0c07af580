"""Models from the Hugging Face hub, as the public layers. Each family has a file."""

from nnframe.pretrained.layer import Pretrained

__all__ = ["Pretrained"]
