"""Copying nodes onto new inputs: the step that every pass is made of."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from taut.ir.build import add_node, layer, make, recording
from taut.ir.graph import Graph, Node, Value

# Takes a node of the old graph and its inputs in the new one. Gives its replacement, or None to keep it.
Rule = Callable[[Node, Sequence[Value]], Value | Sequence[Value] | None]

CONTROL = ("if", "loop")
COLLECTIVES = ("barrier", "all_gather", "require_same", "share_out", "merge")
EFFECTS = ("require", "measure", "fence", *COLLECTIVES)


def involves_ranks(bodies: Iterable[Graph]) -> bool:
    """A branch or a loop with such bodies is itself an effect, since other ranks wait for it."""
    return any(node.op in (*COLLECTIVES, *CONTROL) for body in bodies for node in body.effects)


def copy_node(node: Node, inputs: Sequence[Value], **changed: object) -> tuple[Value, ...]:
    attrs: dict[str, Any] = node.attrs | changed
    if len(node.outputs) == 1 and node.op not in (*CONTROL, *EFFECTS, "sizes"):
        return (make(node.op, inputs, node.output.dtype, node.output.shape, **attrs),)
    results = [(value.dtype, value.shape) for value in node.outputs]
    effect = node.op in EFFECTS or involves_ranks(attrs.get("bodies", ()))
    return add_node(node.op, inputs, results, attrs, effect).outputs


def replay(nodes: Iterable[Node], values: dict[Value, Value], rule: Rule = lambda node, inputs: None) -> None:
    """Makes `nodes` again, in order. `values` maps old values to new ones, and gains each node's results."""
    for node in nodes:
        inputs = [values.get(value, value) for value in node.inputs]
        with layer(node.layer):
            results = rule(node, inputs)
            if results is None:
                results = copy_node(node, inputs)
        for old, new in zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True):
            values[old] = new


def rewrite(graph: Graph, rule_for: Callable[[Graph], Rule]) -> Graph:
    """Applies a rule to every node, those inside branches and loops too. Each graph gets its own rule."""
    rule = rule_for(graph)

    def visit(node: Node, inputs: Sequence[Value]) -> Value | Sequence[Value] | None:
        if node.op in CONTROL:
            return copy_node(node, inputs, bodies=tuple(rewrite(body, rule_for) for body in node.attrs["bodies"]))
        return rule(node, inputs)

    values: dict[Value, Value] = {}
    with recording() as effects:
        replay(graph.nodes, values, visit)
    return Graph(graph.inputs, tuple(values.get(value, value) for value in graph.outputs), tuple(effects))
