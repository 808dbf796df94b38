"""Keeps work on its own side of a barrier.

Passes move work later, to join what reads it. They cannot see through a fence, which takes every value that is
alive at a barrier and gives it back as a new one. It costs nothing at run time.
"""

from collections.abc import Sequence

from taut.ir import Graph, Node, Value, recording
from taut.ir.build import add_node
from taut.ir.rewrite import CONTROL, copy_node, replay


def fence_barriers(graph: Graph) -> Graph:
    if not any(map(_holds_barrier, graph.effects)):
        return graph
    last_readers = {value: node for node in graph.nodes for value in node.inputs}
    alive: dict[Value, None] = {}
    values: dict[Value, Value] = {}
    with recording() as effects:
        for node in graph.nodes:
            if _holds_barrier(node):
                before = [values[value] for value in alive]
                fence = add_node("fence", before, [(value.dtype, value.shape) for value in before], {}, effect=True)
                values.update(zip(alive, fence.outputs, strict=True))
            replay([node], values, lambda old, inputs: _fence_bodies(old, inputs) if old.op in CONTROL else None)
            for value in node.inputs:
                if last_readers[value] is node:
                    alive.pop(value, None)
            alive |= {value: None for value in node.outputs if value in last_readers and values[value].known is None}
    return Graph(graph.inputs, tuple(values.get(value, value) for value in graph.outputs), tuple(effects))


def _fence_bodies(node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
    return copy_node(node, inputs, bodies=tuple(map(fence_barriers, node.attrs["bodies"])))


def _holds_barrier(node: Node) -> bool:
    inner = (effect for body in node.attrs.get("bodies", ()) for effect in body.effects)
    return node.op == "barrier" or any(map(_holds_barrier, inner))
