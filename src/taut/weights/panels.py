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
