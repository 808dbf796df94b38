"""The JSON files of a checkpoint."""

import json
from pathlib import Path
from typing import Any

from taut.errors import ModelError


def read_json(path: Path, required: bool = True) -> dict[str, Any]:
    """The object in `path`. A file that is absent and not required counts as empty."""
    if not required and not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON ({error}). Download it again.") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object, not {type(content).__name__}")
    return content
