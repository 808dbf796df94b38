"""`taut verify`."""

import math
from dataclasses import asdict
from typing import Annotated

import typer

from taut.cli import report
from taut.cli.model_options import InputFiles, Keywords, ModelPath, Seed, with_model_options
from taut.errors import OptionError

_CALLS_WITH_STATE = 10


@with_model_options
def verify(
    model: ModelPath,
    options: Keywords,
    inputs: InputFiles = None,
    tolerance: Annotated[float, typer.Option(min=0, help="As a fraction of each output's largest value.")] = 1e-4,
    seed: Seed = 0,
    as_json: report.AsJson = False,
) -> None:
    """Check a model's outputs against ONNX Runtime's or LiteRT's, on given or random inputs."""
    import numpy as np

    from taut import api
    from taut.cli import agreement, peer, samples
    from taut.options import check

    if not math.isfinite(tolerance):
        raise OptionError("--tolerance must be a finite number.")
    random = np.random.default_rng(seed)
    worst: dict[str, agreement.Agreement] = {}
    with report.working(f"Verifying {model.name}"):
        compiled = api.compile(model, **options)
        reference = peer.for_model(model, check(**options))
        for _ in range(_CALLS_WITH_STATE):
            feeds = samples.given_or_random(compiled, inputs, random)
            found, expected = compiled.run(feeds), reference.run(feeds)
            for name in found:
                result = agreement.compare(name, found[name], expected[name], tolerance)
                worst[name] = max(worst.get(name, result), result, key=lambda each: (not each.ok, each.error))
            if not compiled.memory.state:
                break

    ok = all(result.ok for result in worst.values())
    if as_json:
        shapes = {name: array.shape for name, array in feeds.items()}
        outputs = [asdict(result) for result in worst.values()]
        report.print_json({"ok": ok, "reference": reference.name, "inputs": shapes, "outputs": outputs})
    else:
        rows = [
            (each.name, each.problem or f"{each.error:.2g}", f"{each.allowed:.2g}", "ok" if each.ok else "FAILED")
            for each in worst.values()
        ]
        report.print_table([("output", "largest error", "allowed", ""), *rows])
        print(f"{model.name} {'agrees' if ok else 'does not agree'} with {reference.name}.")
    if not ok:
        raise typer.Exit(report.CHECK_FAILED)
