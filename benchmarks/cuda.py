"""Times the CUDA target at batch 1, beside eager PyTorch in fp16 and TensorRT, and compressed GEMV beside cuBLAS.

Run it as `python -m benchmarks.cuda`, with a CUDA build of PyTorch. Every contender takes inputs that are on the GPU
already and brings its results to the host, and is checked against the CPU before it is timed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers

import taut
from benchmarks import torch_models, zoo
from benchmarks.measure import Race, duration, print_table
from taut.targets import gpus

Call = Callable[[], Sequence[np.ndarray]]

_DEVICE = "cuda"
_MODULES = {
    "resnet50": torch_models.resnet50,
    "minilm": lambda: transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"),
}
# The widths of two decoders' feed-forward layers. Pairs of them are chained until no cache could hold the weights.
_WIDTHS = ((2048, 8192), (4096, 14336))
_CHAIN_BYTES = 900e6


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.cuda", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each contender in each row")
    seconds = parser.parse_args().seconds
    if not gpus.detect():
        print("There is no NVIDIA GPU here, so nothing was measured.", file=sys.stderr)
        return 1
    if not torch.cuda.is_available():
        print("This PyTorch was built without CUDA. Install one that has it.", file=sys.stderr)
        return 1
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        header = ("Model", "taut, fp16", "PyTorch, eager fp16", "Speed-up", "TensorRT, fp16", "Speed-up")
        print_table(header, (_model_row(name, seconds) for name in _MODULES))
        header = ("Layers", "Bits a weight", "Compressed", "Plain", "cuBLAS, bf16", "Speed-up", "Plain GB/s")
        print_table(header, (_gemv_row(*widths, seconds) for widths in _WIDTHS))
    return 0


def _model_row(name: str, seconds: float) -> Iterator[str]:
    path, arrays = zoo.MODELS[name].locate(), zoo.MODELS[name].sample(np.random.default_rng(0))
    inputs = {key: torch.from_numpy(array).to(_DEVICE) for key, array in arrays.items()}
    model = taut.compile(path, target="cuda", math="fp16", shapes={key: x.shape for key, x in arrays.items()})
    calls = {"taut": lambda: list(model.run(inputs).values()), "torch": _eager(_MODULES[name](), inputs)}
    if find_spec("tensorrt"):
        calls["tensorrt"] = _tensorrt(path, inputs)
    race = _race(calls, zoo.onnx_runtime(path).run(None, arrays), seconds)
    yield from (name, duration(race.seconds("taut")))
    for peer in ("torch", "tensorrt"):
        yield duration(race.seconds(peer)) if peer in calls else "not installed"
        yield f"{race.speedup('taut', over=peer):.2f}x" if peer in calls else ""


def _eager(module: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> Call:
    module, tensors = module.eval().half().to(_DEVICE), list(inputs.values())
    if tensors[0].is_floating_point():  # an image, and cuDNN is fastest with channels last
        module = module.to(memory_format=torch.channels_last)
        tensors = [tensors[0].half().contiguous(memory_format=torch.channels_last)]
    return lambda: [module(*tensors)[0].cpu().numpy()]


def _tensorrt(path: Path, inputs: dict[str, torch.Tensor]) -> Call:
    """Through the interface of TensorRT 10."""
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config, profile = (
        builder.create_network(0),
        builder.create_builder_config(),
        builder.create_optimization_profile(),
    )
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(path)):
        raise RuntimeError(f"TensorRT cannot read {path.name}: {parser.get_error(0)}")
    for name, tensor in inputs.items():
        profile.set_shape(name, *[tuple(tensor.shape)] * 3)
    config.add_optimization_profile(profile)
    config.set_flag(trt.BuilderFlag.FP16)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context, first_output = engine.create_execution_context(), network.get_output(0).name
    for name, tensor in inputs.items():
        context.set_input_shape(name, tuple(tensor.shape))
    names = (engine.get_tensor_name(index) for index in range(engine.num_io_tensors))
    outputs = {n: torch.empty(tuple(context.get_tensor_shape(n)), device=_DEVICE) for n in names if n not in inputs}
    for name, tensor in (inputs | outputs).items():
        context.set_tensor_address(name, tensor.data_ptr())

    def run() -> torch.Tensor:
        context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        return outputs[first_output]

    return _replayed(run)


def _replayed(run: Callable[[], torch.Tensor]) -> Call:
    """As a CUDA graph, which is how taut runs."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        run()
    with torch.cuda.graph(graph, stream=side):
        result = run()

    def replay(_owner: object = run) -> list[np.ndarray]:  # `run` holds the memory that the graph reads
        graph.replay()
        return [result.cpu().float().numpy()]

    return replay


def _gemv_row(narrow: int, wide: int, seconds: float) -> Iterator[str]:
    """The weights are seeded normal numbers, whose exponents are spread much like trained ones."""
    torch.manual_seed(0)
    pairs = max(round(_CHAIN_BYTES / (4 * narrow * wide)), 1)
    chain = torch.nn.Sequential(
        *(torch.nn.Linear(k, n, bias=False) for k, n in [(narrow, wide), (wide, narrow)] * pairs)
    )
    for layer in chain:
        layer.weight.copy_((torch.randn_like(layer.weight) / layer.in_features**0.5).bfloat16())
    x = torch.randn(1, narrow)
    expected, program, on_device = chain(x).numpy(), torch.export.export(chain, (x,)), x.to(_DEVICE)
    models = {
        compress: taut.compile(program, target="cuda", weight_dtype="bf16", compress=compress)
        for compress in ("always", "never")
    }
    calls: dict[str, Call] = {
        name: lambda model=model: list(model.run({model.inputs[0].name: on_device}).values())
        for name, model in models.items()
    }
    np.testing.assert_array_equal(calls["always"](), calls["never"]())
    chain, halved = chain.to(_DEVICE, torch.bfloat16), on_device.bfloat16()
    race = _race(calls | {"cublas": _replayed(lambda: chain(halved))}, [expected], seconds)
    weights = 2 * pairs * narrow * wide
    yield from (f"{2 * pairs} of {narrow} by {wide}", f"{8 * models['always'].memory.weights / weights:.2f}")
    yield from (duration(race.seconds(name)) for name in ("always", "never", "cublas"))
    yield from (f"{race.speedup('always', over='cublas'):.2f}x", f"{2e-9 * weights / race.seconds('never'):.0f}")


def _race(calls: dict[str, Call], expected: Sequence[np.ndarray], seconds: float) -> Race:
    for call in calls.values():
        zoo.check_direction(call()[:1], expected[:1])
    return Race(calls, seconds)


if __name__ == "__main__":
    sys.exit(main())
