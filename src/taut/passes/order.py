"""Orders the nodes so that less is alive at once: each branch is finished before the next, the hungriest first."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from taut.ir import Graph, Node, Value, dims, recording
from taut.ir.rewrite import CONTROL, EFFECTS, replay
from taut.ir.views import VIEWS

# Nothing moves past these. An update happens in place only if the old value's readers stay ahead of it.
_FIXED = (*CONTROL, *EFFECTS, "update", "scatter")
# The estimate knows nothing of work in place, so a small gain may be none.
_CLEARLY_BETTER = 0.9


def lower_the_peak(graph: Graph) -> Graph:
    """The model's own order is kept unless the other is better."""
    runs = groupby(graph.nodes, key=lambda node: node.op in _FIXED)
    order = [node for fixed, run in runs for node in (run if fixed else _depth_first(list(run)))]
    if _peak_bytes(order, graph) >= _CLEARLY_BETTER * _peak_bytes(graph.nodes, graph):
        return graph
    values: dict[Value, Value] = {}
    with recording() as effects:
        replay(order, values)
    return Graph(graph.inputs, tuple(values.get(value, value) for value in graph.outputs), tuple(effects))


def _peak_bytes(order: Sequence[Node], graph: Graph) -> int:
    """Inputs and outputs are the caller's memory, and a view is its input's."""
    owners: dict[Value, Value] = {}
    last_use: dict[Value, int] = {}
    for time, node in enumerate(order):
        owners |= {value: owners.get(node.inputs[0], node.inputs[0]) for value in node.outputs if node.op in VIEWS}
        last_use |= {owners.get(value, value): time for value in (*node.inputs, *node.outputs)}
    given = {owners.get(value, value) for value in graph.outputs}
    changes = [0] * (len(order) + 1)
    for time, node in enumerate(order):
        for value in node.outputs:
            if value not in owners and value not in given:
                changes[time] += _bytes(value)
                changes[last_use[value] + 1] -= _bytes(value)
    alive = peak = 0
    for change in changes:
        alive += change
        peak = max(peak, alive)
    return peak


def _depth_first(run: list[Node]) -> Iterator[Node]:
    """After Sethi and Ullman: first the operand that needs most, beyond what it leaves behind."""
    needs: dict[Node, int] = {}
    operands: dict[Node, list[Node]] = {}
    for node in run:
        inside = dict.fromkeys(value.node for value in node.inputs if value.node and value.node in needs)
        operands[node] = sorted(inside, key=lambda operand: _bytes(operand.output) - needs[operand])
        held = needs[node] = 0
        for operand in operands[node]:
            needs[node] = max(needs[node], held + needs[operand])
            held += _bytes(operand.output)
        needs[node] = max(needs[node], held + _bytes(node.output) * (node.op not in VIEWS))

    read = {operand for each in operands.values() for operand in each}
    pending = [(node, False) for node in reversed(run) if node not in read]
    seen: set[Node] = set()
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((operand, False) for operand in reversed(operands[node]))]


def _bytes(value: Value) -> int:
    return dims.upper(value.size) * value.dtype.itemsize
