"""llama.cpp on a Llama checkpoint. It must be built for this processor: see `make bench-language`."""

import json
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  lets safetensors give bfloat16
import numpy as np
from safetensors.numpy import load_file

from benchmarks import zoo


def write_gguf(checkpoint: Path, kind: str) -> Path:
    """With its matrices as `kind`: BF16, F16 or Q8_0. It has no tokenizer, since it is given token ids."""
    path = zoo.cache_folder() / f"{checkpoint.name}-{kind}.gguf"
    if path.exists():
        return path
    config = json.loads((checkpoint / "config.json").read_text())
    layers, heads, kv_heads = (config[f"num_{key}"] for key in ("hidden_layers", "attention_heads", "key_value_heads"))
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")

    names, stored_as = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), gguf.GGMLQuantizationType[kind]
    for name, stored in load_file(checkpoint / "model.safetensors").items():
        tensor = stored.astype(np.float32)
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring features, and the checkpoint those half a head apart.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        renamed = names.get_name(name, try_suffixes=[".weight"])
        if tensor.ndim == 1:
            writer.add_tensor(renamed, tensor)
        else:
            writer.add_tensor(renamed, gguf.quantize(tensor, stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.replace(path)


@llama_cpp.llama_log_callback
def _stay_quiet(level: int, text: bytes, data: object) -> None:
    pass


class LlamaCpp:
    """`feed` and `reset` as in `taut.LanguageModel`, straight over the C interface with its default settings."""

    def __init__(self, path: Path, context: int, threads: int) -> None:
        llama_cpp.llama_log_set(_stay_quiet, None)
        llama_cpp.llama_backend_init()
        self._model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = context, threads, threads
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))

    def feed(self, token_ids: list[int]) -> np.ndarray:
        tokens = (llama_cpp.llama_token * len(token_ids))(*token_ids)
        if status := llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, len(tokens))):
            raise RuntimeError(f"llama_decode gave {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self._context, -1), (self._vocabulary,)).copy()

    def reset(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
