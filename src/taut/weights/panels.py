"""The plain layout of a matrix, as csrc/codec/panels.h reads it."""

import numpy as np

PANEL = 16  # columns


def to_panels(matrices: np.ndarray) -> np.ndarray:
    """From (..., k, n) to (..., panels, k, PANEL), with zeros in the columns past n."""
    *outer, depth, columns = matrices.shape
    whole, rest = divmod(columns, PANEL)
    panels = np.zeros((*outer, whole + bool(rest), depth, PANEL), matrices.dtype)
    panels[..., :whole, :, :] = matrices[..., : whole * PANEL].reshape(*outer, depth, whole, PANEL).swapaxes(-2, -3)
    if rest:
        panels[..., whole, :, :rest] = matrices[..., whole * PANEL :]
    return panels


def to_grouped_panels(matrices: np.ndarray, run: int | None = None) -> np.ndarray:
    """From int8 or bf16 (..., k, n) to (..., panels, rows, PANEL, group), for TAUT_U8_I8 and TAUT_BF16_PAIRS.

    A group is 4 bytes of consecutive values of k. Each `run` of k (the kernel's `depth.count`; by default all of k)
    is padded with zeros to whole groups.
    """
    *outer, depth, columns = matrices.shape
    group = 4 // matrices.itemsize
    runs, run = (1, depth) if not run else (depth // run, run)
    rows = -(-run // group)
    padded = np.zeros((*outer, runs, rows * group, columns), matrices.dtype)
    padded[..., :run, :] = matrices.reshape(*outer, runs, run, columns)
    panels = to_panels(padded.reshape(*outer, runs * rows * group, columns))
    return np.ascontiguousarray(panels.reshape(*panels.shape[:-2], runs * rows, group, PANEL).swapaxes(-1, -2))
