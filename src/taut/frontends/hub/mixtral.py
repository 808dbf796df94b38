"""Mixtral: Mistral, with a mixture of experts in the place of each feed-forward block."""

import copy

import numpy as np

from taut import ir
from taut.frontends.hub import layers
from taut.frontends.hub.checkpoint import Weights
from taut.frontends.hub.config import Config
from taut.frontends.hub.llama import Llama, Variant
from taut.ir import Dim, Value
from taut.nn import experts


class Mixtral(Llama):
    def __init__(self, config: Config) -> None:
        for name in ("attention_bias", "mlp_bias"):
            config.only(name, False)
        for name in ("router_aux_loss_coef", "router_jitter_noise"):
            config.get(name)  # only training uses them
        window = 0 if config.get("sliding_window") is None else config.count("sliding_window")
        variant = Variant(window=lambda layer: window, positions=131_072, kv_heads=8, epsilon=1e-5, rotary_base=1e6)
        super().__init__(config, variant)
        self.experts = config.count("num_local_experts", config.count("num_experts", 8))
        self.experts_a_token = config.count("num_experts_per_tok", 2)
        if self.experts_a_token > self.experts:
            raise config.invalid("num_experts_per_tok", f"at most num_local_experts, which is {self.experts}")
        self._is_spread = False
        self._held: Value | None = None

    def over_ranks(self) -> "Mixtral":
        """The same network for one of several ranks, which runs only its share of the experts."""
        spread = copy.copy(self)
        spread._is_spread = True
        return spread

    def forward(self, weights: Weights, tokens: Value, cache: layers.Cache) -> Value:
        with ir.layer("experts"):
            self._held = ir.share_out(self.experts) if self._is_spread else None
        return super().forward(weights, tokens, cache)

    def _mlp(self, weights: Weights, name: str, x: Value) -> Value:
        # The hub's checkpoints use the older name.
        if f"{name}.gate.weight" not in weights:
            name = f"{name.removesuffix('mlp')}block_sparse_moe"
        router = weights.take(f"{name}.gate.weight", self.experts, self.width)
        gate, up, down = (ir.constant(stack.swapaxes(1, 2)) for stack in self._stacks(weights, f"{name}.experts"))

        def expert(number: Dim, rows: Value) -> Value:
            hidden = self.activation(ir.matmul_by_member(rows, gate, number)) * ir.matmul_by_member(rows, up, number)
            return ir.matmul_by_member(hidden, down, number)

        chosen, shares = experts.route(layers.project(x, router.T), self.experts_a_token)
        return experts.mix(x, chosen, shares, self.experts, expert, self._held)

    def _stacks(self, weights: Weights, name: str) -> list[np.ndarray]:
        """Gate, up and down, each of shape (experts, outputs, inputs). They are stored so, or expert by expert."""
        widening, narrowing = (self.inner, self.width), (self.width, self.inner)
        if f"{name}.gate_up_proj" in weights:
            both = weights.take(f"{name}.gate_up_proj", self.experts, 2 * self.inner, self.width)
            return [*np.split(both, 2, axis=1), weights.take(f"{name}.down_proj", self.experts, *narrowing)]

        def stacked(part: str, shape: tuple[int, int]) -> np.ndarray:
            matrices = [weights.take(f"{name}.{number}.{part}.weight", *shape) for number in range(self.experts)]
            return np.stack(layers.in_one_type(matrices))

        return [stacked("w1", widening), stacked("w3", widening), stacked("w2", narrowing)]
