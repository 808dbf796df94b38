"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence

from taut import ir
from taut.errors import ModelError
from taut.frontends.onnx.ops.attributes import choice
from taut.frontends.onnx.ops.named_activations import named_activation
from taut.frontends.onnx.registry import Node, op
from taut.ir import Value
from taut.nn import recurrent
from taut.nn.activations import clip
from taut.nn.axes import require_rank, require_shape
from taut.nn.recurrent import Activation, Cell, Direction, Weights

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@op(*_GATES)
def recurrent_layer(
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
) -> Sequence[Value]:
    require_rank(x, "X", 3)
    require_rank(r, "R", 3)
    batch_first = node.attr("layout", 0)
    time_first: Callable[[Value], Value] = (lambda t: t.transpose((1, 0, 2))) if batch_first else (lambda t: t)
    x = time_first(x)
    reversals = reversed_directions(node)
    count, batch, size = len(reversals), x.shape[1], node.attr("hidden_size", r.shape[2])
    width = _GATES[node.op_type] * size
    starts = [
        ir.full((count, batch, size), 0, x.dtype) if state is None else time_first(state)
        for state in ([hidden, memory] if node.op_type == "LSTM" else [hidden])
    ]
    for role, tensor, shape in [
        ("W", w, (count, width, x.shape[2])),
        ("R", r, (count, width, size)),
        ("B", bias, (count, 2 * width)),
        ("P", peepholes, (count, 3 * size)),
        ("sequence_lens", lengths, (batch,)),
        *(("the initial state", state, (count, batch, size)) for state in starts),
    ]:
        if tensor is not None:
            require_shape(tensor, role, shape)

    directions = []
    for place, (reverse, activations) in enumerate(zip(reversals, _activations(node, count), strict=True)):
        biases = [ir.narrow(_row(bias, place), 0, start, width) for start in (0, width)] if bias else []
        weights = Weights(_row(w, place), _row(r, place), *biases)
        cell = _cell(node, weights, activations, peepholes and _row(peepholes, place))
        directions.append(Direction(cell, [_row(state, place) for state in starts], reverse))
    outputs, last = recurrent.run(x, directions, lengths)
    if lengths is not None:
        # The specification is silent on empty sequences. ONNX Runtime gives zeros, not the initial state.
        last = [ir.where(ir.unsqueeze(lengths, 1) > 0, state, 0) for state in last]
    return [ir.move_axis(outputs, 2, 0) if batch_first else outputs, *map(time_first, last)]


def reversed_directions(node: Node) -> list[bool]:
    """For each direction, whether it runs backwards."""
    return _REVERSED[choice(node, "direction", *_REVERSED)]


def _cell(node: Node, weights: Weights, activations: list[Activation], peepholes: Value | None) -> Cell:
    if (limit := node.attr("clip", None)) is not None:
        # Only the gates' sums are clipped, and not an LSTM's memory on its way out.
        activations = [_clipped(activation, limit) for activation in activations[:2]] + activations[2:]
    if node.op_type == "RNN":
        return recurrent.rnn_cell(weights, *activations)
    if node.op_type == "GRU":
        return recurrent.gru_cell(weights, node.attr("linear_before_reset", 0), *activations)
    gate, candidate, squash = activations
    return recurrent.lstm_cell(weights, gate, candidate, squash, peepholes, node.attr("input_forget", 0))


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    each = len(_ACTIVATIONS[node.op_type])
    names = node.attr("activations", None) or _ACTIVATIONS[node.op_type] * directions
    # RNN's schema has a default for two directions, which exporters also write for one.
    if len(names) not in (each * directions, each * 2):
        raise ModelError(f"it needs {each * directions} activations, not {list(names)}")
    alpha, beta = (iter(node.attr(f"activation_{name}", [])) for name in ("alpha", "beta"))
    functions = [named_activation(name, alpha=alpha, beta=beta) for name in names]
    return [functions[place * each : (place + 1) * each] for place in range(directions)]


def _clipped(activation: Activation, limit: float) -> Activation:
    return lambda x: activation(clip(x, -limit, limit))


def _row(x: Value, place: int) -> Value:
    return ir.take(x, ir.constant(place), 0)
