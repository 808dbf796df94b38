"""Writing so that earlier output stays whole until the new one is."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from taut.errors import OptionError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file beside `path`, which takes its place if the block ends well."""
    if path.exists() and not path.is_file():
        raise OptionError(f"cannot write {path}: it is not a regular file. Choose another name.")
    beside = path.with_name(f".taut-{uuid.uuid4().hex}")
    try:
        with beside.open("wb") as file:
            yield file
        beside.replace(path)
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            beside.unlink()
