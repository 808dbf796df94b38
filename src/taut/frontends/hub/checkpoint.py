"""A checkpoint's folder, and its weights by name."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from taut.errors import ModelError, UnsupportedError
from taut.frontends.hub.jsonfile import read_json
from taut.frontends.hub.tensors import open_tensors
from taut.ir.dtypes import F32, HALVES

# Tables that older versions of `transformers` saved, and that follow from the config.
_DERIVED = re.compile(r".*\.(rotary_emb\.inv_freq|attn\.bias|attn\.masked_bias)")
# A model saved without its head lacks these.
_TRUNK_PREFIXES = re.compile(r"^(model|transformer)\.")


class Checkpoint:
    """Opening one reads only its small JSON files."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "config.json").exists():
            raise ModelError(f"{folder} has no config.json. Pass a folder that `save_pretrained` wrote.")
        self.folder = folder
        self.config = read_json(folder / "config.json")

    @property
    def shards(self) -> list[Path]:
        whole, index = self.folder / "model.safetensors", self.folder / "model.safetensors.index.json"
        if whole.exists():
            return [whole]
        if not index.exists():
            raise ModelError(
                f"{self.folder} has neither {whole.name} nor {index.name}. "
                "Pickled weights (.bin, .pt) can run code and are not read: save them as safetensors."
            )
        places = read_json(index).get("weight_map")
        if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
            raise ModelError(f"{index} has no valid 'weight_map'. Download it again.")
        names = sorted(set(places.values()))
        if outside := [name for name in names if Path(name).name != name]:
            raise ModelError(f"{index} names a shard outside the model's folder: {outside[0]!r}")
        if missing := [name for name in names if not (self.folder / name).is_file()]:
            raise ModelError(f"{self.folder} is missing the shard {', '.join(missing)}, which {index.name} lists")
        return [self.folder / name for name in names]

    def fingerprint(self) -> str:
        """Changes when the config or a shard does, without reading the shards."""
        stats = [(str(shard.resolve()), shard.stat()) for shard in self.shards]
        # No program can set the change time back, as `cp -p` does the modification time.
        shards = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
        return hashlib.sha256(json.dumps([self.config, shards], sort_keys=True).encode()).hexdigest()

    def weights(self) -> "Weights":
        return Weights(self.folder, [open_tensors(shard) for shard in self.shards])


class Weights:
    """Hands out tensors, and notices those that nobody asked for."""

    def __init__(self, folder: Path, shards: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._folder = folder
        self._places: dict[str, tuple[Mapping[str, np.ndarray], str]] = {}
        for shard in shards:
            for stored in shard:
                if (name := _TRUNK_PREFIXES.sub("", stored)) in self._places:
                    raise ModelError(f"{folder} holds tensor '{stored}' twice")
                self._places[name] = (shard, stored)
        self._unused = {name for name in self._places if not _DERIVED.fullmatch(name)}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def take(self, name: str, *shape: int) -> np.ndarray:
        if name not in self._places:
            raise ModelError(f"{self._folder} lacks the tensor '{name}', which its config.json calls for")
        shard, stored = self._places[name]
        tensor = shard[stored]
        if tensor.shape != shape:
            raise ModelError(
                f"tensor '{stored}' in {self._folder} has shape {tensor.shape}, but config.json calls for {shape}"
            )
        if tensor.dtype not in (F32, *HALVES):
            raise UnsupportedError(
                f"tensor '{stored}' in {self._folder} is {tensor.dtype}. taut reads bfloat16, float16 and float32."
            )
        self._unused.discard(name)
        return tensor

    def require_all_taken(self) -> None:
        if self._unused:
            names = sorted(self._places[name][1] for name in self._unused)
            raise UnsupportedError(
                f"{self._folder} holds {len(names)} tensor(s) that its config.json gives no part: "
                f"{', '.join(names[:5])}. Check that the config belongs to these weights."
            )
