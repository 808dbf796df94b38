"""The MLPerf Tiny models beside LiteRT with XNNPACK, called from Python on one thread."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import taut
from benchmarks import zoo
from benchmarks.measure import Race, duration, print_table

_MODELS = ("kws_int8", "vww_int8", "resnet8_int8", "ad01_int8", "resnet8_fp32")


def run(target: str, seconds: float) -> None:
    print_table(("Model", "LiteRT", "taut", "Speed-up"), (_row(name, target, seconds) for name in _MODELS))


def _row(name: str, target: str, seconds: float) -> Sequence[object]:
    path = zoo.shared(f"mlperf_{name}.tflite")()
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    x = np.random.default_rng(0).integers(-128, 128, given["shape"]).astype(given["dtype"])
    source, result = given["index"], taken["index"]

    def peer() -> np.ndarray:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    model = taut.compile(path, target=target, threads=1, shapes={given["name"]: x.shape})
    # XNNPACK rounds differently from LiteRT's reference kernels, whose bits taut gives.
    zoo.check_direction([array.astype(float) for array in model(x).values()], [peer().astype(float)])
    race = Race({"peer": peer, "taut": partial(model, x)}, seconds)
    times = (duration(race.seconds(contender)) for contender in ("peer", "taut"))
    return name, *times, f"{race.speedup('taut', over='peer'):.2f}"
