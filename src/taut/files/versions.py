"""The one check of a stored format's version. docs/stability.md lists the formats."""

from taut.errors import ModelError


def require_format(place: object, found: object, known: int) -> None:
    if found != known:
        raise ModelError(f"{place} has format {found}, and this taut reads format {known}. Upgrade taut.")
