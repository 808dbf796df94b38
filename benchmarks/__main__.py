"""Times taut beside its peers, and rewrites the figures in the docs. Run nothing else meanwhile.

With --models, --threads, --target or --seconds it leaves the docs alone. Every run adds to the stored results.
"""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import pages, suites, tables, zoo
from benchmarks.measure import processor
from benchmarks.results import Results, Row
from taut import TautError, targets
from taut.files import cache

_ROOT = Path(__file__).parents[1]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    every_suite = [*zoo.SUITES, "language"]
    parser.add_argument("--suites", nargs="+", choices=every_suite, default=every_suite)
    parser.add_argument("--models", nargs="+", choices=zoo.MODELS, help="instead of whole suites")
    parser.add_argument("--threads", nargs="+", type=int, default=pages.THREAD_COUNTS)
    parser.add_argument("--target", default="native")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender in each row")
    parser.add_argument("--results", type=Path, help="the JSON file; by default one under build/ for this processor")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--check", action="store_true", help="build everything and compare outputs, but time nothing")
    instead.add_argument("--redraw", action="store_true", help="measure nothing, and write the stored results")
    arguments = parser.parse_args()
    try:
        target = targets.resolve(arguments.target)
    except TautError as error:
        parser.error(str(error))
    if not targets.runs_here(target):
        parser.error(f"this processor cannot run {target.name!r}, and an emulator's times mean nothing.")

    path = arguments.results or _ROOT / "build" / "benchmarks" / f"{target.name}-{cache.key(processor())[:8]}.json"
    stored = Results.load(path)
    if not arguments.redraw and not _measure(arguments, stored, path):
        return 1
    narrowing = ("models", "threads", "target", "seconds", "check")
    if arguments.redraw or all(getattr(arguments, name) == parser.get_default(name) for name in narrowing):
        print(f"Written to the docs: {', '.join(pages.write(stored, _ROOT)) or 'nothing, since no table is whole'}.")
    return 0


def _measure(arguments: argparse.Namespace, stored: Results, path: Path) -> bool:
    """Whether taut's outputs were right on every model."""
    models = arguments.models or [model for suite in arguments.suites for model in zoo.SUITES.get(suite, ())]
    stored.setting = suites.setting(arguments.target)
    stored.has_bf16 = targets.resolve(arguments.target).multiplies_bf16
    fresh, agreed = Results(has_bf16=stored.has_bf16), True
    for found in suites.run(models, arguments.threads, arguments.target, 0 if arguments.check else arguments.seconds):
        if not isinstance(found, Row):
            print(found, file=sys.stderr)
            agreed = False
        elif not arguments.check:
            fresh.add(found)
            stored.add(found)
            stored.save(path)
        elif found.variant == "plain":
            absent = "".join(f"; {peer}: {reason}" for peer, reason in found.absent.items())
            print(f"{found.model} agrees{absent}", flush=True)
    if fresh.rows:
        print(stored.setting, *tables.of_a_run(fresh, arguments.threads), f"The times are in {path}.", sep="\n\n")

    if "language" in arguments.suites and not arguments.models and not arguments.check:
        if find_spec("llama_cpp"):
            from benchmarks import language

            stored.language = language.run(max(arguments.threads), arguments.target)
            stored.save(path)
            print(f"\n{stored.language}\n")
        else:
            print("The language suite needs llama.cpp, which `make bench-language` builds.", file=sys.stderr)
    return agreed


if __name__ == "__main__":
    sys.exit(main())
