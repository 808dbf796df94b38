"""The PyTorch frontend: programs from `torch.export`, in memory or as .pt2 files. A file is read without torch."""

from taut.frontends.torch import ops
from taut.frontends.torch.source import TorchSource, read
