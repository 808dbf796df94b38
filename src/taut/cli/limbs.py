"""`taut limbs`."""

from pathlib import Path
from typing import Annotated

import typer

from taut.cli import report
from taut.cli.compress import require_different
from taut.errors import OptionError

app = typer.Typer(no_args_is_help=True, help="Split wide numbers into int8 limbs, and merge them again.")


@app.command()
def split(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A .npy or WAV file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.npz", help="Where the limbs go.")],
    count: Annotated[int | None, typer.Option(help="How many limbs. By default, one for each byte.")] = None,
    dtype: Annotated[str, typer.Option(metavar="int8|uint8", help="The type of the planes.")] = "int8",
    axis: Annotated[int | None, typer.Option(help="Give floats a scale for each index along this axis.")] = None,
    raw: Annotated[bool, typer.Option("--bytes", help="Split into bytes, which merge bit for bit.")] = False,
    as_json: report.AsJson = False,
) -> None:
    """Write an array or a recording as planes of limbs, most significant first."""
    from taut.limbs.files import split_file

    require_different(source, output)
    if raw and (count, axis) != (None, None):
        raise OptionError("--bytes gives one plane for each byte and no scale, so it takes neither --count nor --axis.")
    limbs = split_file(source, output, count, dtype, axis, raw)
    planes, bound = limbs.planes, float(limbs.error_bound.max(initial=0))
    if as_json:
        report.print_json({"output": str(output), "dtype": planes.dtype.name, "shape": planes.shape, "error": bound})
    else:
        print(f"Wrote {planes.dtype}{list(planes.shape)}: {f'within {bound:.2g}' if bound else 'exact'}.")


@app.command()
def merge(
    source: Annotated[Path, typer.Argument(metavar="LIMBS.npz", help="A file that `taut limbs split` wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .npy or .wav file.")],
    as_json: report.AsJson = False,
) -> None:
    """Turn limbs back into an array or a recording."""
    from taut.limbs.files import merge_file

    require_different(source, output)
    merged = merge_file(source, output)
    if as_json:
        report.print_json({"output": str(output), "dtype": merged.dtype.name, "shape": merged.shape})
    else:
        print(f"Wrote {merged.dtype}{list(merged.shape)}.")
