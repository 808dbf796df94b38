"""Whole ONNX models beside ONNX Runtime, called from Python on the same inputs."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import onnxruntime

import taut
from benchmarks import zoo
from benchmarks.measure import Race, duration, print_table


def run(names: Sequence[str], thread_counts: Sequence[int], target: str, seconds: float) -> None:
    print(f"Target {target}, beside ONNX Runtime {onnxruntime.__version__}.\n")
    header = ("Model", "Threads", "ONNX Runtime", "taut", "Speed-up", "Speed-up of bf16 weights over fp32")
    print_table(header, (row for threads in thread_counts for row in _rows(names, threads, target, seconds)))


def _rows(names: Sequence[str], threads: int, target: str, seconds: float) -> Iterator[Sequence[object]]:
    speedups = {}
    for name in names:
        entry = zoo.MODELS[name]
        path, inputs = entry.locate(), entry.sample(np.random.default_rng(0))
        options = {"target": target, "threads": threads, "shapes": {key: x.shape for key, x in inputs.items()}}
        session, model = zoo.onnx_runtime(path, threads), taut.compile(path, **options)
        contenders = {"peer": partial(session.run, None, inputs), "taut": partial(model.run, inputs)}
        entry.check(list(model.run(inputs).values()), session.run(None, inputs))
        if entry.state:
            # As it would be used: taut keeps the state, and ONNX Runtime is handed it with each call.
            fresh = {key: x for key, x in inputs.items() if key not in entry.state.values()}
            contenders["taut"] = partial(taut.compile(path, state=entry.state, **options).run, fresh)
        if name in zoo.SMALL | zoo.LARGE:
            contenders["bf16"] = partial(taut.compile(path, weight_dtype="bf16", **options).run, inputs)
        race = Race(contenders, seconds)
        speedups[name] = race.speedup("taut", over="peer")
        halved = f"{race.speedup('bf16', over='taut'):.2f}" if "bf16" in contenders else ""
        times = (duration(race.seconds(contender)) for contender in ("peer", "taut"))
        yield name, threads, *times, f"{speedups[name]:.2f}", halved
    if speedups.keys() >= zoo.SMALL.keys():
        mean = statistics.geometric_mean(speedups[name] for name in zoo.SMALL)
        yield "**small models, geometric mean**", threads, "", "", f"**{mean:.2f}**", ""
