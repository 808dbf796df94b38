"""`taut bench`."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from taut.cli import report, timing
from taut.cli.model_options import InputFiles, Keywords, ModelOrExport, Seed, open_model, with_model_options


@with_model_options
def bench(
    model: ModelOrExport,
    options: Keywords,
    inputs: InputFiles = None,
    compare: Annotated[bool, typer.Option("--compare", help="Time ONNX Runtime or LiteRT too.")] = False,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to time each for.")] = 2.0,
    seed: Seed = 0,
    as_json: report.AsJson = False,
) -> None:
    """Time a model as Python calls it, on given or random inputs."""
    import numpy as np

    from taut.cli import peer, samples
    from taut.options import check
    from taut.runtime import threads

    with report.working(f"Compiling {model.name}"):
        compiled = open_model(model, options)
        feeds = samples.given_or_random(compiled, inputs, np.random.default_rng(seed))
        compiled.run(feeds)
        contenders: dict[str, Callable[[], object]] = {"taut": partial(compiled.run, feeds)}
        if compare:
            reference = peer.for_model(model, check(**options), fastest=True)
            contenders[reference.name] = reference.bare_call(feeds)
    # No spinner here: its thread would disturb the timing.
    times = timing.interleave(contenders, seconds)

    results = {
        name: {"median_ms": 1e3 * statistics.median(each), "best_ms": 1e3 * min(each), "calls": len(each)}
        for name, each in times.items()
    }
    speedup = results[reference.name]["median_ms"] / results["taut"]["median_ms"] if compare else None
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    team = threads.team_size(options.get("threads") or compiled._threads)
    if as_json:
        report.print_json({"inputs": shapes, "threads": team, "times": results, "speedup": speedup})
        return
    print(f"inputs {shapes}, threads {team}")
    rows = [(name, f"{r['median_ms']:.4g} ms", f"{r['best_ms']:.4g} ms", r["calls"]) for name, r in results.items()]
    report.print_table([("", "median", "best", "calls"), *rows])
    if speedup:
        print(f"taut runs at {speedup:.2f}x the speed of {reference.name}.")
