"""Llama, and the families that differ from it in a few settings: Mistral, Qwen2 and Qwen3."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from taut import ir
from taut.frontends.hub import layers
from taut.frontends.hub.checkpoint import Weights
from taut.frontends.hub.config import Config
from taut.frontends.hub.frequencies import read_rotary
from taut.ir import Value
from taut.nn.norms import rms_norm

_FULL, _SLIDING = "full_attention", "sliding_attention"


@dataclass(frozen=True)
class Variant:
    """What sets a family apart. The last five are the defaults of its config."""

    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_norms: bool = False
    window: Callable[[int], int] = lambda layer: 0
    positions: int = 2048
    kv_heads: int | None = None
    depth: int | None = None
    epsilon: float = 1e-6
    rotary_base: float = 10_000.0


class Llama:
    def __init__(self, config: Config, variant: Variant) -> None:
        self.variant = variant
        self.vocabulary = config.count("vocab_size")
        self.width = config.count("hidden_size")
        self.inner = config.count("intermediate_size")
        self.layers = config.count("num_hidden_layers")
        self.heads = config.count("num_attention_heads")
        ungrouped = config.is_null("num_key_value_heads") or variant.kv_heads is None
        self.kv_heads = config.count("num_key_value_heads", self.heads if ungrouped else variant.kv_heads)
        self.depth = config.count("head_dim", variant.depth or self.width // self.heads)
        if self.heads % self.kv_heads:
            raise config.invalid("num_key_value_heads", "a divisor of num_attention_heads")
        if self.depth % 2 or self.depth > 1 << 16:
            raise config.invalid("head_dim", "even, and at most 65536")
        self.epsilon = config.number("rms_norm_eps", variant.epsilon)
        self.activation = layers.ACTIVATIONS[config.choice("hidden_act", "silu", layers.ACTIVATIONS)]
        self.tied = config.flag("tie_word_embeddings", False)
        positions = config.count("max_position_embeddings", variant.positions)
        self.rotary = read_rotary(config, self.depth, positions, variant.rotary_base)
        self.longest_context = self.rotary.longest_context

    def forward(self, weights: Weights, tokens: Value, cache: layers.Cache) -> Value:
        table, head = layers.embedding_and_head(weights, "embed_tokens.weight", self.tied, self.vocabulary, self.width)
        with ir.layer("embed_tokens"):
            x = layers.embed(table, tokens)
        with ir.layer("rotary_emb"):
            rotate = layers.rotation(self.rotary, cache.position, tokens.size)
        for index in range(self.layers):
            with ir.layer(name := f"layers.{index}.self_attn"):
                normal = self._norm(weights, f"layers.{index}.input_layernorm", x)
                q, k, v = self._heads(weights, name, normal)
                mixed = cache.attend(name, rotate(q), rotate(k), v, self.depth**-0.5, self.variant.window(index))
                x = x + _linear(weights, mixed, {f"{name}.o_proj": self.width}, self.variant.output_bias)
            if index == self.layers - 1:
                x = layers.last_row(x)  # the other rows have left all that they will in the cache
            with ir.layer(name := f"layers.{index}.mlp"):
                x = x + self._mlp(weights, name, self._norm(weights, f"layers.{index}.post_attention_layernorm", x))
        with ir.layer("lm_head"):
            return layers.project(self._norm(weights, "norm", x), head.T)

    def _heads(self, weights: Weights, name: str, x: Value) -> tuple[Value, Value, Value]:
        counts = {"q": self.heads, "k": self.kv_heads, "v": self.kv_heads}
        widths = {f"{name}.{part}_proj": count * self.depth for part, count in counts.items()}
        q, k, v = layers.split_heads(_linear(weights, x, widths, self.variant.qkv_bias), self.depth, *counts.values())
        if self.variant.head_norms:
            q, k = self._norm(weights, f"{name}.q_norm", q), self._norm(weights, f"{name}.k_norm", k)
        return q, k, v

    def _mlp(self, weights: Weights, name: str, x: Value) -> Value:
        bias = self.variant.mlp_bias
        gate = self.activation(_linear(weights, x, {f"{name}.gate_proj": self.inner}, bias))
        hidden = gate * _linear(weights, x, {f"{name}.up_proj": self.inner}, bias)
        return _linear(weights, hidden, {f"{name}.down_proj": self.width}, bias)

    def _norm(self, weights: Weights, name: str, x: Value) -> Value:
        return rms_norm(x, ir.constant(weights.take(f"{name}.weight", ir.dims.upper(x.shape[-1]))), self.epsilon)


def _linear(weights: Weights, x: Value, widths: dict[str, int], biased: bool) -> Value:
    """The named layers side by side, as one product."""

    def joined(part: str, *inputs: int) -> np.ndarray:
        tensors = [weights.take(f"{name}.{part}", width, *inputs) for name, width in widths.items()]
        return np.concatenate(layers.in_one_type(tensors)) if len(tensors) > 1 else tensors[0]

    return layers.project(x, joined("weight", ir.dims.upper(x.shape[-1])).T, joined("bias") if biased else None)


def llama(config: Config) -> Llama:
    bias = config.flag("attention_bias", False)
    return Llama(config, Variant(qkv_bias=bias, output_bias=bias, mlp_bias=config.flag("mlp_bias", False)))


def mistral(config: Config) -> Llama:
    for name in ("attention_bias", "mlp_bias"):
        config.only(name, False)
    window = _window(config)
    return Llama(config, Variant(window=lambda layer: window, positions=131_072, kv_heads=8))


def qwen2(config: Config) -> Llama:
    config.only("use_mrope", False)
    return Llama(config, Variant(qkv_bias=True, window=_qwen_windows(config), positions=32_768, kv_heads=32))


def qwen3(config: Config) -> Llama:
    bias, window = config.flag("attention_bias", False), _qwen_windows(config)
    return Llama(config, Variant(bias, bias, head_norms=True, window=window, positions=32_768, kv_heads=32, depth=128))


def _window(config: Config) -> int:
    return 0 if config.is_null("sliding_window") else config.count("sliding_window", 4096)


def _qwen_windows(config: Config) -> Callable[[int], int]:
    config.get("sliding_window")  # it means nothing unless it is switched on
    window = _window(config) if config.flag("use_sliding_window", False) else 0
    first = config.count("max_window_layers", 28, least=0)
    kinds = config.get("layer_types")
    if kinds is None:
        return lambda layer: window if layer >= first else 0
    count, allowed = config.count("num_hidden_layers"), [_FULL, _SLIDING] if window else [_FULL]
    if not isinstance(kinds, list) or len(kinds) != count or any(kind not in allowed for kind in kinds):
        raise config.invalid("layer_types", f"{' or '.join(allowed)} for each of {count} layers")
    return lambda layer: window if kinds[layer] == _SLIDING else 0
