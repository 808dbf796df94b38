"""The real models that benchmarks and tests use, each with inputs of the size at which it is timed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
from filelock import FileLock
from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

from taut.files import cache

Inputs = dict[str, np.ndarray]
Sampler = Callable[[np.random.Generator], Inputs]


def check_close(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(
            result, reference, rtol=0, atol=max(1e-4 * np.abs(reference).max(), 1e-6), strict=True
        )


def check_direction(results: Sequence[np.ndarray], expected: Sequence[np.ndarray], cosine: float = 0.99) -> None:
    """For int8 and bfloat16, where one rounding shifts everything after it."""
    for pair in zip(results, expected, strict=True):
        result, reference = (array.astype(float) for array in pair)
        assert np.vdot(result, reference) >= cosine * np.linalg.norm(result) * np.linalg.norm(reference)


def onnx_runtime(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Entry:
    locate: Callable[[], Path]
    sample: Sampler
    state: dict[str, str] = field(default_factory=dict)
    is_int8: bool = False

    def check(self, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
        (check_direction if self.is_int8 else check_close)(results, expected)


def shared(name: str) -> Callable[[], Path]:
    folder = os.environ.get("TAUT_TEST_MODELS") or Path(__file__).parents[2] / "shared" / "models"
    return lambda: Path(folder) / name


def _minilm(file: str) -> Callable[[], Path]:
    return lambda: Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def cache_folder() -> Path:
    return user_cache_path("taut-benchmarks", ensure_exists=True)


def identity(path: Path, inputs: Inputs) -> str:
    """Names what is cached about a model at these sizes."""
    return cache.key(cache.file_digest(path), [x.shape for x in inputs.values()])


def _exported(name: str, sample: Sampler) -> dict[str, Entry]:
    """The PyTorch model that `torch_models` has by this name, as an ONNX file, which is made once."""

    def locate() -> Path:
        path = cache_folder() / f"{name}.onnx"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                from benchmarks import torch_models

                partial = path.with_suffix(".partial")
                torch_models.export(name, sample(np.random.default_rng(0)), partial)
                partial.replace(path)
        return path

    return {name: Entry(locate, sample)}


def _normal(**shapes: tuple[int, ...]) -> Sampler:
    return lambda rng: {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _pixels(rng: np.random.Generator) -> Inputs:
    return {"input": rng.uniform(0, 255, (1, 3, 320, 320)).astype(np.float32)}


def sentence(rng: np.random.Generator, length: int = 128) -> Inputs:
    tokens = rng.integers(1000, 30000, (1, length))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def _untyped_sentence(rng: np.random.Generator) -> Inputs:
    return {name: array for name, array in sentence(rng).items() if name != "token_type_ids"}


def _mlperf(name: str, input_name: str, shape: tuple[int, ...]) -> dict[str, Entry]:
    def sample(rng: np.random.Generator) -> Inputs:
        return {input_name: rng.integers(-128, 128, shape).astype(np.int8 if is_int8 else np.float32)}

    is_int8 = name.endswith("int8")
    return {name: Entry(shared(f"mlperf_{name}.tflite"), sample, is_int8=is_int8)}


_IMAGE = _normal(pixels=(1, 3, 224, 224))
_CACHES = {"conv_cache": (2, 1, 16, 16, 33), "tra_cache": (2, 3, 1, 1, 16), "inter_cache": (2, 1, 33, 16)}

SMALL = {
    "mnist_8": Entry(shared("mnist_8.onnx"), _normal(Input3=(1, 1, 28, 28))),
    "micro_kws_m_fp32": Entry(shared("micro_kws_m_fp32.onnx"), _normal(**{"serving_default_input:0": (1, 1960)})),
    "ultraface_rfb_320": Entry(shared("ultraface_rfb_320.onnx"), _normal(input=(1, 3, 240, 320))),
    "yunet_n_dynamic": Entry(shared("yunet_n_dynamic.onnx"), _pixels),
}
LARGE = {
    "minilm": Entry(_minilm("model.onnx"), sentence),
    **_exported("resnet50", _IMAGE),
}
QUANTISED = {"minilm_int8": Entry(_minilm("model_quantized.onnx"), sentence, is_int8=True)}
TUNED = {
    **_exported("mobilenet_v2_seeded", _IMAGE),
    **_exported("vit_base", _IMAGE),
    **_exported("whisper_tiny_encoder", _normal(mel=(1, 80, 3000))),
}
# These show whether gains are general, so never profile or tune on them.
HELD_OUT = {
    **_exported("resnet18", _IMAGE),
    **_exported("dinov2_small", _IMAGE),
    **_exported("distilbert", _untyped_sentence),
    **_exported("wav2vec2_base", _normal(samples=(1, 3 * 16_000))),
}
STREAMING = {
    "dtln_1": Entry(
        shared("dtln_1.onnx"), _normal(input_2=(1, 1, 257), input_3=(1, 2, 128, 2)), {"tf_op_layer_stack_2": "input_3"}
    ),
    "gtcrn_stream": Entry(
        shared("gtcrn_stream.onnx"), _normal(mix=(1, 257, 1, 2), **_CACHES), {f"{name}_out": name for name in _CACHES}
    ),
}
MLPERF_TINY = {
    **_mlperf("kws_int8", "input_1", (1, 49, 10, 1)),
    **_mlperf("vww_int8", "input_1_int8", (1, 96, 96, 3)),
    **_mlperf("resnet8_int8", "input_1_int8", (1, 32, 32, 3)),
    **_mlperf("ad01_int8", "input_1", (1, 640)),
    **_mlperf("resnet8_fp32", "input_1", (1, 32, 32, 3)),
}
WITH_LIMITS = LARGE | TUNED | HELD_OUT  # these are set against the machine's limits too
SUITES = {"onnx": SMALL | STREAMING | LARGE | QUANTISED | TUNED | HELD_OUT, "tflite": MLPERF_TINY}
MODELS = SUITES["onnx"] | SUITES["tflite"]
