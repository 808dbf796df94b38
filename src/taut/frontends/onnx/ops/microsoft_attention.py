"""The attention operators that ONNX Runtime's transformer optimiser leaves."""

from collections.abc import Sequence

from taut import ir
from taut.errors import ModelError, UnsupportedError
from taut.frontends.onnx.ops.attention import head_scale
from taut.frontends.onnx.ops.attributes import refuse, refuse_unknown
from taut.frontends.onnx.registry import MICROSOFT, Node, op
from taut.ir import Dim, Value
from taut.ir.dtypes import F32
from taut.nn import arranging, rotary
from taut.nn.axes import along, require_rank
from taut.nn.heads import join_heads, split_heads

_SHARED_ATTRIBUTES = "num_heads scale unidirectional mask_filter_value"


@op("Attention", domain=MICROSOFT)
def attention(
    node: Node,
    x: Value,
    w: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_length: Value | None = None,
) -> Sequence[Value]:
    return attend_to_projection(node, x @ w + bias if bias else x @ w, mask, past, score_bias)


def attend_to_projection(
    node: Node, projected: Value, mask: Value | None, past: Value | None, score_bias: Value | None
) -> Sequence[Value]:
    """Attention's outputs, from the queries, keys and values side by side."""
    refuse_unknown(
        node, f"{_SHARED_ATTRIBUTES} qkv_hidden_sizes do_rotary rotary_embedding_dim past_present_share_buffer"
    )
    refuse(do_rotary=node.attr("do_rotary", 0), past_present_share_buffer=node.attr("past_present_share_buffer", 0))
    widths = node.attr("qkv_hidden_sizes", None) or [projected.shape[-1] // 3] * 3
    q, k, v = (split_heads(part, node.attr("num_heads")) for part in _cut(projected, widths))
    if past is not None:
        require_rank(past, "past", 5)
        k, v = (ir.concat([ir.take(past, ir.constant(place), 0), new], 2) for place, new in enumerate((k, v)))
    result = _attend(node, q, k, v, past.shape[3] if past else 0, mask, score_bias)
    return [result, arranging.stack([k, v], 0)] if node.output_count > 1 else [result]


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    node: Node,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    past_length: Value | None = None,
    indirection: Value | None = None,
) -> Sequence[Value]:
    refuse_unknown(node, _SHARED_ATTRIBUTES)
    refuse(past_sequence_length=past_length, cache_indirection=indirection, qk=node.output_count > 3)
    if k is None:
        q, k, v = _unpacked(q, 3)
    elif v is None:
        k, v = _unpacked(k, 2)
    # Keys and values that come as heads are from a cache, and have had their bias.
    parts = [q, k, v]
    widths = [part.shape[1] * part.shape[3] if part.rank == 4 else part.shape[-1] for part in parts]
    if bias is not None:
        parts = [part if part.rank == 4 else part + own for part, own in zip(parts, _cut(bias, widths), strict=True)]
    q, k, v = (part if part.rank == 4 else split_heads(part, node.attr("num_heads")) for part in parts)
    if (past_k is None) != (past_v is None):
        raise ModelError("past_key and past_value go together")
    if past_k and past_v:
        k, v = ir.concat([past_k, k], 2), ir.concat([past_v, v], 2)
    return _attend(node, q, k, v, past_k.shape[2] if past_k else 0, mask, score_bias), k, v


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(node: Node, x: Value, positions: Value, cos: Value, sin: Value) -> Value:
    refuse_unknown(node, "num_heads rotary_embedding_dim interleaved is_packed_batching scale")
    refuse(is_packed_batching=node.attr("is_packed_batching", 0), scale=node.attr("scale", 1.0) != 1)
    require_rank(x, "its input", 3, 4)
    require_rank(cos, "cos_cache", 2)
    width = node.attr("rotary_embedding_dim", 0) or 2 * cos.shape[1]
    ir.same_size(2 * cos.shape[1], width, f"{width} features need {width // 2} angles, but there are {cos}")
    heads = split_heads(x, node.attr("num_heads", 0) or x.shape[2] // width) if x.rank == 3 else x
    if positions.rank < 2:
        # One number: where the first token stands.
        positions = positions.reshape((1, 1)) + ir.iota(heads.shape[2]).cast(positions.dtype)
    cos, sin = (ir.unsqueeze(ir.take(table, positions, 0), 1) for table in (cos, sin))
    turned = rotary.rotate(heads, cos, sin, node.attr("interleaved", 0))
    return join_heads(turned) if x.rank == 3 else turned


def _attend(node: Node, q: Value, k: Value, v: Value, past: Dim, mask: Value | None, bias: Value | None) -> Value:
    if mask is not None:
        penalty = ir.constant(node.attr("mask_filter_value", -10000.0), F32)
        masked = ir.where(_visible(mask, q.shape[0], k.shape[2]), 0, penalty)
        bias = masked + bias if bias else masked
    causal = None
    # A lone query sees every key. For other unequal counts, nothing says where the diagonal lies.
    if node.attr("unidirectional", 0) and q.shape[2] != 1:
        ir.same_size(past + q.shape[2], k.shape[2], "unidirectional needs as many new keys as queries")
        causal = past
    return join_heads(ir.attention(q, k, v, head_scale(node.attr("scale", 0.0) or None, q), bias, causal))


def _visible(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys take part, shaped to broadcast with the scores."""
    if mask.rank in (2, 3):
        return ir.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    if mask.rank != 1 or mask.size == 3 * batch + 2:
        raise UnsupportedError(f"a mask {mask} for a batch of {batch} is in a form that is not supported")
    # Where each sequence ends, and perhaps then where each starts.
    places = ir.iota(keys).cast(mask.dtype)
    visible = places < along(ir.narrow(mask, 0, 0, batch), 0, 4)
    if mask.size == 2 * batch:
        return visible & (places >= along(ir.narrow(mask, 0, batch, batch), 0, 4))
    ir.same_size(mask.size, batch, f"a mask {mask} does not go with a batch of {batch}")
    return visible


def _cut(x: Value, widths: Sequence[Dim]) -> list[Value]:
    """Into the parts for queries, keys and values."""
    if len(widths) != 3:
        raise ModelError(f"cannot cut {x} into queries, keys and values of widths {list(widths)}")
    return arranging.split(x, -1, widths)


def _unpacked(packed: Value, count: int) -> list[Value]:
    """From (batch, length, heads, count, depth) to that many of (batch, length, heads * depth)."""
    if packed.rank != 5 or packed.shape[3] != count:
        raise ModelError(f"{packed} does not hold {count} packed tensors")
    batch, length, heads, _, depth = packed.shape
    return [ir.narrow(packed, 3, place, 1).reshape((batch, length, heads * depth)) for place in range(count)]
