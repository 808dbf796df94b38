"""An exported project, in memory and as a folder."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from taut.emit import weights_file
from taut.emit.manifest import FILE_NAME, Manifest, parse
from taut.emit.weights_file import Weights
from taut.errors import ModelError, OptionError


@dataclass(frozen=True)
class Project:
    manifest: Manifest
    sources: dict[str, str]  # text, by path
    weights: Weights

    def contents(self) -> dict[str, bytes | memoryview]:
        """Every file. The manifest is last, so that a folder which has it is whole."""
        return {
            **{path: text.encode() for path, text in self.sources.items()},
            self.manifest.weights_file: self.weights.image.data,
            FILE_NAME: self.manifest.to_json().encode(),
        }


def read(folder: Path) -> Project:
    try:
        manifest = parse((folder / FILE_NAME).read_bytes(), folder / FILE_NAME)
        sources = {path: (folder / path).read_text("utf-8") for path in manifest.sources}
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}"
        raise ModelError(f"{folder} is not a whole export ({problem}). Give a folder that taut wrote.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{folder} holds a source file that is not UTF-8. Export the model again.") from None
    path, checksum = folder / manifest.weights_file, int(manifest.weights_checksum, 16)
    return Project(manifest, sources, weights_file.read(path, manifest.weights_bytes, checksum))


def write(project: Project, folder: Path) -> None:
    """Replaces an earlier export in `folder`, and touches no other file. Nothing moves until all is written."""
    contents = project.contents()
    try:
        if folder.exists() or not _create(folder, contents):
            _update(folder, contents)
    except OSError as error:
        raise OptionError(f"cannot export to {folder}: {error.strerror}.") from None


def write_files(folder: Path, contents: dict[str, bytes | memoryview]) -> None:
    for path, data in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def _create(folder: Path, contents: dict[str, bytes | memoryview]) -> bool:
    """False if another process made the folder first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".taut-", dir=folder.parent) as beside:
        write_files(Path(beside, "export"), contents)
        try:
            Path(beside, "export").rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
            return False
    return True


def _update(folder: Path, contents: dict[str, bytes | memoryview]) -> None:
    earlier = _exported_files(folder)
    strangers = [path for path in contents if path not in earlier and _would_be_lost(folder / path, contents[path])]
    if strangers:
        raise OptionError(
            f"{folder} already holds {', '.join(strangers)}, which taut did not write and will not replace. "
            "Export to another folder, or move them."
        )
    with tempfile.TemporaryDirectory(prefix=".taut-", dir=folder) as beside:
        write_files(Path(beside), contents)
        for path in contents:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        for path in contents:
            Path(beside, path).replace(folder / path)
    for path in earlier - contents.keys():
        (folder / path).unlink(missing_ok=True)


def _exported_files(folder: Path) -> set[str]:
    try:
        manifest = parse((folder / FILE_NAME).read_bytes(), folder / FILE_NAME)
    except (OSError, ModelError):
        return set()
    return {*manifest.sources, manifest.weights_file, FILE_NAME}


def _would_be_lost(path: Path, data: bytes | memoryview) -> bool:
    return path.exists() and (path.is_dir() or path.stat().st_size != len(data) or path.read_bytes() != data)
