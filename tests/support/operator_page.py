"""ONNX's node tests as compiled C. `python -m support.operator_page`, run in tests/, writes docs/operators.md."""

import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import onnx
from support import compiled, node_cases

from taut.errors import UnsupportedError
from taut.frontends.onnx import read
from taut.frontends.onnx.freezing import build_for

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"

_INTRODUCTION = """# ONNX operators

taut passes {passed:,} of the {total:,} node tests in onnx {version} with the default domain and ordinary tensor types.
Each is compiled to C and run. Only the inputs that decide shapes or axes are frozen, as in `taut.backend`.

A *refused* test gets an error that names the operator or the type. An *inexact* test expects the rounding errors of the
code that made it, so it is compared with another oracle. A test counts for each operator in its graph.
taut also has one operator of its own, [`ai.taut::Barrier`](distributed.md#the-barrier-in-a-model).

To write this page again, run `python -m support.operator_page` in `tests/`.

| Operator | Passed | Refused | Inexact |
|---|--:|--:|--:|
"""


def run_cases(cases, folder, target="native"):
    """By name: "passed", "refused", "inexact", or what went wrong."""
    verdicts, optimised, others, seen = {}, [], [], set()
    for case in cases:
        # Optimising them all takes over a minute. Each operator's first case is, which keeps their variety.
        operators = {node.op_type for node in case.model.graph.node if len(case.model.graph.node) == 1}
        jobs = others if operators <= seen else optimised
        try:
            for feeds, expected in case.examples():
                program = compiled.translate(build_for(read(case.model), feeds), target)
                jobs.append((case, program, [feeds[port.name] for port in program.inputs], expected))
            verdicts[case.name] = "passed"
            seen |= operators
        except UnsupportedError:
            verdicts[case.name] = "refused"
    for batch, flags in ((optimised, ()), (others, compiled.UNOPTIMISED)):
        runners = compiled.build([program for _, program, _, _ in batch], folder, *flags)
        for (case, _, arrays, expected), runner in zip(batch, runners, strict=True):
            try:
                if case.name in node_cases.INEXACT_EXPECTATIONS:
                    verdicts[case.name] = "inexact"
                    expected = node_cases.better_expectation(case)
                case.check(runner(arrays), expected)
            except AssertionError as error:
                verdicts[case.name] = " ".join(str(error).split())[:300]
    return verdicts


def wrong(verdicts):
    return {name: why for name, why in verdicts.items() if why not in ("passed", "refused", "inexact")}


def render(verdicts):
    tallies = defaultdict(Counter)
    for case in node_cases.cases():
        for operator in {node.op_type for node in case.model.graph.node}:
            tallies[operator][verdicts[case.name]] += 1
    rows = [
        f"| {operator} | {tally['passed']} | {tally['refused'] or ''} | {tally['inexact'] or ''} |\n"
        for operator, tally in sorted(tallies.items())
    ]
    passed = Counter(verdicts.values())["passed"]
    return _INTRODUCTION.format(passed=passed, total=len(verdicts), version=onnx.__version__) + "".join(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = run_cases(node_cases.cases(), Path(scratch), *sys.argv[1:])
    if failures := wrong(results):
        sys.exit("\n".join(f"{name}: {why}" for name, why in failures.items()))
    PAGE.write_text(render(results))
