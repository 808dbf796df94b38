"""The trained matrices that the lossless benchmark uses, each of shape (k, n)."""

import itertools
from functools import cache

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from taut.ir.dtypes import F32, I8


def smollm_path(size: str) -> str:
    return hf_hub_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", "model.safetensors")


@cache
def smollm(size: str) -> list[np.ndarray]:
    """The embedding table comes first."""
    return [tensor.T for _, tensor in sorted(load_file(smollm_path(size)).items()) if tensor.ndim == 2]


@cache
def minilm(file: str) -> list[np.ndarray]:
    graph = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")).graph
    used = {node.input[1] for node in graph.node if node.op_type in ("MatMul", "MatMulInteger")}
    return [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in used]


def quantised(weights: np.ndarray, prune: bool = False) -> np.ndarray:
    """With one scale. Pruning zeroes the smaller half."""
    values = weights.astype(F32)
    sizes = abs(values)
    integers = np.rint(values * (127 / sizes.max())).astype(I8)
    return integers * (sizes > np.median(sizes)) if prune else integers


def side_by_side(matrices: list[np.ndarray], least_bytes: float) -> list[np.ndarray]:
    """Takes matrices in turn up to `least_bytes`, and joins those of each k, so that calls from Python cost nothing."""
    by_depth: dict[int, list[np.ndarray]] = {}
    for matrix in itertools.cycle(matrices):
        by_depth.setdefault(len(matrix), []).append(matrix)
        if (least_bytes := least_bytes - matrix.nbytes) <= 0:
            break
    return [np.concatenate(group, axis=1) for group in by_depth.values()]


def square(matrices: list[np.ndarray], side: int) -> np.ndarray:
    """The first weights of the first matrices."""
    return np.resize(np.concatenate([matrix.ravel("K") for matrix in matrices[:8]]), (side, side))
