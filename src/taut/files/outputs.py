"""Writing files and folders so that earlier output stays whole until the new one is."""

import contextlib
import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from taut.errors import OptionError
from taut.files import scratch
from taut.files.scratch import Contents


class _CheckedFile(io.BufferedWriter):
    def fileno(self) -> int:
        # Given a descriptor, NumPy writes through C's stdio, and misses a full disk when that flushes.
        raise io.UnsupportedOperation


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file beside `path`, which takes its place if the block ends well."""
    with explaining(f"write {path}"):
        if path.exists() and not path.is_file():
            raise OptionError(f"cannot write {path}: it is not a regular file. Choose another name.")
        with scratch.inside(path.parent) as beside:
            with _CheckedFile(io.FileIO(beside / "file", "w")) as file:
                yield file
            (beside / "file").replace(path)


def export(folder: Path, contents: Contents, earlier: Collection[str]) -> None:
    """Replaces the files of an `earlier` export, and touches no others. Nothing moves until all is written."""
    with explaining(f"export to {folder}"):
        if folder.exists() or not _create(folder, contents):
            _update(folder, contents, earlier)


@contextlib.contextmanager
def explaining(activity: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptionError(f"cannot {activity}: {error.strerror or error}.") from None


def _create(folder: Path, contents: Contents) -> bool:
    """False if another process made the folder first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch.inside(folder.parent) as beside:
        scratch.write_files(beside, contents)
        try:
            beside.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
            return False
    return True


def _update(folder: Path, contents: Contents, earlier: Collection[str]) -> None:
    strangers = [path for path in contents if path not in earlier and _would_be_lost(folder / path, contents[path])]
    if strangers:
        raise OptionError(
            f"{folder} already holds {', '.join(strangers)}, which taut did not write and will not replace. "
            "Export to another folder, or move them."
        )
    with scratch.inside(folder) as beside:
        scratch.write_files(beside, contents)
        for path in contents:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)

        def swap() -> None:
            for path in contents:
                if (beside / path).exists():
                    (beside / path).replace(folder / path)
            for path in earlier:
                if path not in contents:
                    (folder / path).unlink(missing_ok=True)

        try:
            swap()
        except (KeyboardInterrupt, SystemExit):
            swap()  # or the folder would be half of each
            raise


def _would_be_lost(path: Path, data: bytes | memoryview) -> bool:
    return path.exists() and (path.is_dir() or path.stat().st_size != len(data) or path.read_bytes() != data)
