"""`taut verify`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from taut.cli import report
from taut.cli.model_options import InputFiles, Keywords, ModelPath, Seed, refuse_language_model, with_model_options
from taut.errors import OptionError

if TYPE_CHECKING:
    from taut.cli.agreement import Agreement, Standard
    from taut.cli.peer import Arrays

_ROUNDING_OPTIONS = ("weight_dtype", "math")
_LAYERS_SHOWN = 5

Cosine = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Accept this cosine similarity too. Quantised ONNX models have one by default."),
]


@with_model_options
def verify(
    model: ModelPath,
    options: Keywords,
    inputs: InputFiles = None,
    tolerance: Annotated[float, typer.Option(min=0, help="As a fraction of each output's largest value.")] = 1e-4,
    cosine: Cosine = None,
    steps: Annotated[int, typer.Option(min=1, max=100_000, help="How many calls a model with state gets.")] = 10,
    seed: Seed = 0,
    as_json: report.AsJson = False,
) -> None:
    """Check a model against ONNX Runtime or LiteRT, on given or random inputs, and name the first wrong layer."""
    import numpy as np

    from taut import api
    from taut.accelerator.model import TfliteModel
    from taut.cli import agreement, peer, samples
    from taut.options import check

    if not math.isfinite(tolerance) or not math.isfinite(cosine or 0):
        raise OptionError("--tolerance and --cosine must be finite numbers.")
    refuse_language_model(model)
    random = np.random.default_rng(seed)
    with report.working(f"Verifying {model.name}"):
        compiled = api.compile(model, **options)
        reference = peer.for_model(model, check(**options))
        standard = agreement.Standard(tolerance, agreement.usual_cosine(model) if cosine is None else cosine)
        calls = [samples.given_or_random(compiled, inputs, random)]
        saturated = compiled.saturated(calls[0]) if isinstance(compiled, TfliteModel) else None
        if saturated:
            _print_saturated(saturated, as_json)
            raise typer.Exit(report.CHECK_FAILED)
        found = [compiled.run(calls[0])]
        if compiled.memory.state:
            calls += [samples.given_or_random(compiled, inputs, random) for _ in range(steps - 1)]
            found += map(compiled.run, calls[1:])
        expected = [*map(reference.run, calls)]
        outputs = _worst(standard, found, expected)
        own_cosine = None
        is_chaotic = cosine is None and standard.cosine == agreement.DYNAMIC_COSINE
        if is_chaotic and isinstance(reference, peer.OnnxRuntime) and not all(output.ok for output in outputs):
            second = peer.UnoptimisedOnnxRuntime(model, check(**options), fastest=False)
            own_cosine = min(output.cosine for output in _worst(standard, [*map(second.run, calls)], expected))
            standard = standard.allowing_for(own_cosine)
            outputs = _worst(standard, found, expected)
        facts: dict[str, Any] = {
            "ok": all(output.ok for output in outputs),
            "reference": reference.name,
            "inputs": {name: array.shape for name, array in calls[0].items()},
            "calls": len(calls),
            "least_cosine": standard.cosine,
            "reference_own_cosine": own_cosine,
            "outputs": [*map(asdict, outputs)],
            "rounding": None,
        }
        if saturated is not None:
            facts["saturated"] = saturated
        elif any(option in options for option in _ROUNDING_OPTIONS):
            exact = api.compile(model, **{key: options[key] for key in options if key not in _ROUNDING_OPTIONS})
            unrounded = [*map(exact.run, calls)]
            facts["rounding"] = {
                "ok_without": all(output.ok for output in _worst(standard, unrounded, expected)),
                "weight_bytes": compiled.memory.weights,
                "weight_bytes_without": exact.memory.weights,
                "outputs": [*map(asdict, _worst(standard, found, unrounded))],
            }
        facts |= {"first_wrong_layer": None, "layers": [], "search_problem": None}
        if not facts["ok"] and saturated is not None:
            facts["search_problem"] = "none saturates, so more limbs or a wider --tolerance may be needed."
        elif not facts["ok"]:
            facts |= _search(model, options, calls, standard)

    if as_json:
        report.print_json(facts)
    else:
        _print(model, facts)
    if not facts["ok"]:
        raise typer.Exit(report.CHECK_FAILED)


def _worst(standard: "Standard", found: Sequence["Arrays"], expected: Sequence["Arrays"]) -> list["Agreement"]:
    """Of each output, over all the calls."""
    pairs = list(zip(found, expected, strict=True))
    results = ([standard.compare(name, mine[name], theirs[name]) for mine, theirs in pairs] for name in found[0])
    return [max(each, key=lambda result: (not result.ok, result.error)) for each in results]


def _search(model: Path, options: Keywords, calls: Sequence["Arrays"], standard: "Standard") -> dict[str, Any]:
    from taut.cli import culprit
    from taut.options import check

    def describe(finding: culprit.Finding) -> dict[str, Any]:
        fields = asdict(finding)
        return fields.pop("result") | fields

    try:
        findings = culprit.find(model, check(**options), calls, standard)
    except Exception as error:  # the verdict stands, even if a copy with more outputs cannot be made or run
        return {"search_problem": str(error) or type(error).__name__}
    first = culprit.first_wrong(findings)
    return {"first_wrong_layer": first and describe(first), "layers": [*map(describe, findings)]}


def _print_saturated(names: Sequence[str], as_json: bool) -> None:
    if as_json:
        report.print_json({"ok": False, "saturated": names})
    else:
        report.print_table((name, "saturates") for name in names)
        print("These inputs pass the calibrated range. Add inputs like them to --calibration.")


def _print(model: Path, facts: Mapping[str, Any]) -> None:
    rows = [
        (each["name"], *_measures(each), f"{each['allowed']:.2g}", "ok" if each["ok"] else "FAILED")
        for each in facts["outputs"]
    ]
    report.print_table([("output", "cosine", "largest error", "allowed", ""), *rows])
    if (own := facts["reference_own_cosine"]) is not None:
        print(f"With its optimisations on and off, {facts['reference']} agrees with itself to a cosine of {own:.6f}.")
    if facts["least_cosine"] is not None:
        print(f"A cosine of {facts['least_cosine']:.6g} will also do, as will one step of a quantised output.")
    if rounding := facts["rounding"]:
        before, after = (report.show_bytes(rounding[key]) for key in ("weight_bytes_without", "weight_bytes"))
        verdict = "agrees" if rounding["ok_without"] else "does not agree"
        print(f"\nRounding takes the weights from {before} to {after}. Without it, the model {verdict}. It costs:")
        rows_of_costs = [(each["name"], *_measures(each), _share(each)) for each in rounding["outputs"]]
        report.print_table([("output", "cosine", "largest error", "relative error"), *rows_of_costs])
    if first := facts["first_wrong_layer"]:
        fused = f", fused with {', '.join(map(repr, first['fused']))}" if first["fused"] else ""
        when = f", in call {first['call']}" if facts["calls"] > 1 else ""
        report.print_text(
            f"\nThe first layer that goes wrong is {first['layer']!r} ({first['operator']}){fused}{when}."
        )
        start = max(facts["layers"].index(first) - 1, 0)
        around = [
            (report.shorten(each["layer"]), each["operator"], *_measures(each), _share(each), "ok" * each["ok"])
            for each in facts["layers"][start : start + _LAYERS_SHOWN]
        ]
        report.print_table([("layer", "operator", "cosine", "largest error", "relative error", ""), *around])
    elif not facts["ok"]:
        reason = facts["search_problem"] or "every layer agrees once the results of layers are outputs too."
        report.print_text(f"\nNo layer can be named: {reason}")
    over = f" over {facts['calls']} calls" if facts["calls"] > 1 else ""
    report.print_text(
        f"\n{model.name} {'agrees' if facts['ok'] else 'does not agree'} with {facts['reference']}{over}."
    )


def _measures(result: Mapping[str, Any]) -> tuple[str, str]:
    return ("", result["problem"]) if result["problem"] else (f"{result['cosine']:.6f}", f"{result['error']:.2g}")


def _share(result: Mapping[str, Any]) -> str:
    return "" if result["problem"] else f"{100 * result['relative_error']:.2g}%"
