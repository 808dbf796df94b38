"""An exported project, in memory and as a folder."""

from dataclasses import dataclass
from pathlib import Path

from taut.emit import weights_file
from taut.emit.manifest import FILE_NAME, Manifest, parse
from taut.emit.weights_file import Weights
from taut.errors import ModelError
from taut.files import outputs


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
    outputs.export(folder, project.contents(), _exported_files(folder))


def _exported_files(folder: Path) -> set[str]:
    try:
        manifest = parse((folder / FILE_NAME).read_bytes(), folder / FILE_NAME)
    except (OSError, ModelError):
        return set()
    return {*manifest.sources, manifest.weights_file, FILE_NAME}
