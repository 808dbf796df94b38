"""The LSTM that Keras layers convert to. Its state lives in variable tensors, and lasts from call to call."""

from collections.abc import Sequence
from functools import partial

from taut import ir
from taut.errors import UnsupportedError
from taut.frontends.tflite.ops.products import linear
from taut.frontends.tflite.ops.results import activate, fused_name
from taut.frontends.tflite.registry import Operation, Tensor, op
from taut.ir import Dim, Value
from taut.nn.activations import clip
from taut.nn.recurrent import sigmoid


@op("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(operation: Operation, x: Tensor, *rest: Tensor) -> Sequence[Value]:
    """The gates are input, forget, candidate and output."""
    from_input, from_hidden, peepholes, biases = rest[0:4], rest[4:8], rest[8:11], rest[11:15]
    projection, (hidden, memory), norms = rest[15:17], rest[17:19], rest[19:]
    if x.is_quantized or not all(from_input) or any((*peepholes, *projection, *norms)):
        raise UnsupportedError("only an LSTM with float activations, four gates and no extras is supported")
    if operation.option("diagonal_recurrent_tensors"):
        raise UnsupportedError("diagonal recurrent weights are not supported")
    time_axis, limit = 0 if operation.option("time_major") else 1, operation.option("cell_clip")
    squash, size = partial(activate, fused_name(operation)), hidden.shape[-1]

    def all_gates(rows: Value, weights: Sequence[Tensor]) -> Value:
        if weights[0].is_quantized:
            return ir.concat([linear(operation, rows, each) for each in weights], -1)
        return rows @ ir.concat([each.value for each in weights], 0).transpose((1, 0))

    projected = all_gates(x.value, from_input) + ir.concat([bias.value for bias in biases], 0)

    def step(time: Dim, outputs: Value, hidden: Value, memory: Value) -> Sequence[Value]:
        sums = all_gates(hidden, from_hidden) + ir.squeeze(ir.narrow(projected, time_axis, time, 1), time_axis)
        admit, keep, candidate, show = (ir.narrow(sums, 1, gate * size, size) for gate in range(4))
        memory = sigmoid(keep) * memory + sigmoid(admit) * squash(candidate)
        memory = clip(memory, -limit, limit) if limit > 0 else memory
        hidden = sigmoid(show) * squash(memory)
        place = (time, 0, 0) if time_axis == 0 else (0, time, 0)
        return ir.update(outputs, ir.unsqueeze(hidden, time_axis), place), hidden, memory

    blank = ir.full((*x.shape[:2], size), 0, x.dtype)
    return ir.loop(x.shape[time_axis], [blank, hidden.value, memory.value], step)
