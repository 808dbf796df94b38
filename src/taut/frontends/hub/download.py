"""Finding a checkpoint's folder. The hub is asked only for a model that has not been fetched before."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from taut.errors import ModelError, OptionError
from taut.files.outputs import replacing

_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_WANTED = re.compile(
    r"(generation_|tokenizer_)?config\.json|tokenizer\.json|special_tokens_map\.json|chat_template\.jinja"
    r"|model(\.safetensors)?(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
)
_TIMEOUT_SECONDS = 20


def locate(name_or_folder: str | os.PathLike[str], receipts: Path) -> Path:
    """The path itself, or the hub's copy of the named model.

    The hub's cache cannot tell a file that was never fetched from one that the model lacks, so each finished
    download leaves a list of its files in the folder `receipts`.
    """
    name = os.fspath(name_or_folder)
    if os.path.exists(name):  # noqa: PTH110 - unlike Path.exists, it accepts any text
        return Path(name)
    if not isinstance(name_or_folder, str) or not _NAME.fullmatch(name):
        raise ModelError(f"'{name}' is neither a checkpoint's folder nor a hub name such as openai-community/gpt2")
    cached = _cached_folder(name)
    if cached:
        with contextlib.suppress(OSError, ValueError):  # the receipt is absent or damaged
            files = _receipt(receipts, cached).read_text().split()
            if files and all((cached / file).exists() for file in files):
                return cached
    return _download(name, cached, receipts)


def _cached_folder(name: str) -> Path | None:
    # The layout is documented, and reading it here saves importing the hub's HTTP client on every start.
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE) / "--".join(["models", *name.split("/")])
    try:
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
    except OSError:
        return None
    return folder if (folder / "config.json").exists() else None


def _receipt(receipts: Path, folder: Path) -> Path:
    return receipts / hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]


def _download(name: str, cached: Path | None, receipts: Path) -> Path:
    from huggingface_hub import HfApi, hf_hub_download

    try:
        listing = HfApi().model_info(name, timeout=_TIMEOUT_SECONDS).siblings or []
    except Exception as error:  # which classes a failure raises depends on the hub's HTTP client
        if cached:
            return cached
        raise _explain(name, error) from None
    files = sorted(entry.rfilename for entry in listing if _WANTED.fullmatch(entry.rfilename))
    if "config.json" not in files or not any(file.endswith(".safetensors") for file in files):
        raise ModelError(f"'{name}' on the hub lacks config.json or model.safetensors, and taut needs both")
    try:
        (folder,) = {Path(hf_hub_download(name, file)).parent for file in files}
    except Exception as error:
        raise _explain(name, error) from None
    with contextlib.suppress(OSError, OptionError):  # a cache that is full or read-only only costs time
        receipts.mkdir(parents=True, exist_ok=True)
        with replacing(_receipt(receipts, folder)) as file:
            file.write("\n".join(files).encode())
    return folder


def _explain(name: str, error: Exception) -> ModelError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return ModelError(
            f"'{name}' is not a folder, and the hub has no such model or will not serve it (HTTP {status}). "
            "Check the name. A private or gated model needs `hf auth login`."
        )
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return ModelError(
        f"cannot reach the hub to download '{name}': {cause}. Check the network, or pass the model's folder."
    )
