"""`taut compile`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from taut.cli import report
from taut.cli.model_options import Keywords, ModelPath, with_model_options


@with_model_options
def compile(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where the C project goes.")],
    options: Keywords,
    as_json: report.AsJson = False,
) -> None:
    """Write a model as a C project. Then run `make` in it."""
    from taut import api
    from taut.options import check
    from taut.runtime.arrays import show_shape

    with report.working(f"Compiling {model.name}"):
        # Exporting needs no C compiler. One that is named is tried on the code.
        named_compiler = "cc" in options or "cflags" in options
        compiled = api.compile(model, **options) if named_compiler else api.translate(model, check(**options))
        compiled.export(output)

    sizes = asdict(compiled.memory)
    ports = {"inputs": compiled.inputs, "outputs": compiled.outputs}
    if as_json:
        described = {role: [{**asdict(port), "dtype": port.dtype.name} for port in ports[role]] for role in ports}
        report.print_json({"folder": str(output), **described, "memory": sizes})
        return
    report.print_table(
        (role.removesuffix("s"), port.name, f"{port.dtype}{show_shape(port.shape)}")
        for role in ports
        for port in ports[role]
    )
    print(", ".join(f"{part} {report.show_bytes(size)}" for part, size in sizes.items()))
    print(f"Wrote {output}. Run `make` there to build the library and its example.")
