"""The real models that benchmarks and tests use, each with inputs of the size at which it is timed."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
from filelock import FileLock
from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

Inputs = dict[str, np.ndarray]


def check_close(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(
            result, reference, rtol=0, atol=max(1e-4 * np.abs(reference).max(), 1e-6), strict=True
        )


def check_direction(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    """For dynamic quantisation, where one rounding shifts everything after it."""
    for result, reference in zip(results, expected, strict=True):
        assert np.vdot(result, reference) >= 0.99 * np.linalg.norm(result) * np.linalg.norm(reference)


def onnx_runtime(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Entry:
    locate: Callable[[], Path]
    sample: Callable[[np.random.Generator], Inputs]
    state: dict[str, str] = field(default_factory=dict)
    check: Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None] = check_close


def shared(name: str) -> Callable[[], Path]:
    folder = os.environ.get("TAUT_TEST_MODELS") or Path(__file__).parents[2] / "shared" / "models"
    return lambda: Path(folder) / name


def _minilm(file: str) -> Callable[[], Path]:
    return lambda: Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def _exported(name: str, load: Callable[[], tuple], input_name: str) -> Callable[[], Path]:
    """A PyTorch model as an ONNX file, which is made once."""

    def locate() -> Path:
        path = user_cache_path("taut-benchmarks", ensure_exists=True) / f"{name}.onnx"
        with FileLock(f"{path}.lock"), warnings.catch_warnings(action="ignore"):
            if not path.exists():
                import torch

                model, shape = load()
                partial = path.with_suffix(".partial")
                torch.onnx.export(model.eval(), (torch.zeros(shape),), partial, input_names=[input_name], dynamo=False)
                partial.replace(path)
        return path

    return locate


def _resnet50() -> tuple:
    from transformers import ResNetForImageClassification

    return ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), (1, 3, 224, 224)


def _whisper_encoder() -> tuple:
    from transformers import WhisperModel

    return WhisperModel.from_pretrained("openai/whisper-tiny").encoder, (1, 80, 3000)


def _normal(**shapes: tuple[int, ...]) -> Callable[[np.random.Generator], Inputs]:
    return lambda rng: {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _pixels(rng: np.random.Generator) -> Inputs:
    return {"input": rng.uniform(0, 255, (1, 3, 320, 320)).astype(np.float32)}


def sentence(rng: np.random.Generator, length: int = 128) -> Inputs:
    tokens = rng.integers(1000, 30000, (1, length))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


_CACHES = {"conv_cache": (2, 1, 16, 16, 33), "tra_cache": (2, 3, 1, 1, 16), "inter_cache": (2, 1, 33, 16)}

SMALL = {
    "mnist_8": Entry(shared("mnist_8.onnx"), _normal(Input3=(1, 1, 28, 28))),
    "micro_kws_m_fp32": Entry(shared("micro_kws_m_fp32.onnx"), _normal(**{"serving_default_input:0": (1, 1960)})),
    "ultraface_rfb_320": Entry(shared("ultraface_rfb_320.onnx"), _normal(input=(1, 3, 240, 320))),
    "yunet_n_dynamic": Entry(shared("yunet_n_dynamic.onnx"), _pixels),
}
LARGE = {
    "minilm": Entry(_minilm("model.onnx"), sentence),
    "resnet50": Entry(_exported("resnet50", _resnet50, "pixels"), _normal(pixels=(1, 3, 224, 224))),
}
OTHERS = {
    "whisper_tiny_encoder": Entry(
        _exported("whisper_tiny_encoder", _whisper_encoder, "mel"), _normal(mel=(1, 80, 3000))
    ),
    "minilm_int8": Entry(_minilm("model_quantized.onnx"), sentence, check=check_direction),
    "dtln_1": Entry(
        shared("dtln_1.onnx"), _normal(input_2=(1, 1, 257), input_3=(1, 2, 128, 2)), {"tf_op_layer_stack_2": "input_3"}
    ),
    "gtcrn_stream": Entry(
        shared("gtcrn_stream.onnx"), _normal(mix=(1, 257, 1, 2), **_CACHES), {f"{name}_out": name for name in _CACHES}
    ),
}
MODELS = SMALL | LARGE | OTHERS
