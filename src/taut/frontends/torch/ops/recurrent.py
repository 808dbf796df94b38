"""LSTM and GRU, as loops. Decomposed, they would be unrolled for one fixed length."""

from collections.abc import Callable, Sequence

from taut import ir
from taut.errors import UnsupportedError
from taut.frontends.torch.registry import Node, op
from taut.ir import Value
from taut.nn import recurrent


def _reordered(gates: Value, order: Sequence[int]) -> Value:
    size = gates.shape[0] // len(order)
    return ir.concat([ir.narrow(gates, 0, place * size, size) for place in order], 0)


def _layers(make_cell: Callable[[recurrent.Weights], recurrent.Cell], order: Sequence[int]) -> Callable[..., list]:
    """`order` lists PyTorch's gates in the order that the cell expects."""

    def run(
        node: Node,
        x: Value,
        start: Value | list[Value],
        parameters: Sequence[Value],
        biased: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        directions, each = 1 + bidirectional, 4 if biased else 2
        if train and dropout:
            raise UnsupportedError("it drops elements at random, as in training. Call .eval() before exporting.")
        if len(parameters) != layers * directions * each:
            raise UnsupportedError("an LSTM with proj_size is not supported")
        state = start if isinstance(start, list) else [start]

        def direction(place: int) -> recurrent.Direction:
            weights = [_reordered(tensor, order) for tensor in parameters[place * each : (place + 1) * each]]
            first = [ir.squeeze(ir.narrow(ir.widen(part), 0, place, 1), 0) for part in state]
            return recurrent.Direction(make_cell(recurrent.Weights(*weights)), first, reverse=place % directions == 1)

        x, ends = ir.move_axis(ir.widen(x), int(batch_first), 0), []
        for first in range(0, layers * directions, directions):
            outputs, last = recurrent.run(x, [direction(first + side) for side in range(directions)])
            x = outputs.transpose((0, 2, 1, 3)).reshape((*x.shape[:2], directions * outputs.shape[3]))
            ends.append(last)
        return [ir.move_axis(x, 0, int(batch_first)), *(ir.concat(parts, 0) for parts in zip(*ends, strict=True))]

    return run


op("lstm.input")(_layers(recurrent.lstm_cell, (0, 3, 1, 2)))
op("gru.input")(_layers(recurrent.gru_cell, (1, 0, 2)))
