"""What commands print. Results go to standard output, and all else to standard error."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import typer

CHECK_FAILED = 1
BAD_INPUT = 2

AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def print_error(message: str) -> None:
    print("error: " + "\n       ".join(map(_printable, message.splitlines())), file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@contextlib.contextmanager
def working(activity: str) -> Iterator[None]:
    """Shows a spinner and the time so far on a terminal, and nothing in a pipe."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        progress.add_task(_printable(activity))
        yield


def show_bytes(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def _printable(text: str) -> str:
    """Names come from model files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
