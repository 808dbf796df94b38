"""A model's graphs as plain Python objects, in running order, with only what the outputs or other ranks need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from taut.errors import ModelError

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name and overload


@dataclass(frozen=True)
class Reference:
    """An attribute that takes its value from the call of the function that it is in."""

    name: str


@dataclass(frozen=True)
class Unreadable:
    """Stands for a constant whose type is not supported, so that all such can be reported together."""

    type_code: int


@dataclass(eq=False)
class NodeDef:
    name: str
    domain: str
    op_type: str
    overload: str
    opset: int
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    is_effect: bool = False  # it runs even if nothing reads its outputs

    @property
    def label(self) -> str:
        return f"node {self.name!r} ({self.op_type})"

    @property
    def function_key(self) -> FunctionKey:
        return self.domain, self.op_type, self.overload

    @property
    def subgraphs(self) -> list["GraphDef"]:
        return [value for value in self.attributes.values() if isinstance(value, GraphDef)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its subgraphs take from around them."""
        names = [*self.inputs, *(name for graph in self.subgraphs for name in graph.captures)]
        return tuple(dict.fromkeys(filter(None, names)))


@dataclass(eq=False)
class GraphDef:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, np.ndarray | Unreadable]
    nodes: Sequence[NodeDef]
    captures: Mapping[str, str]  # each name that it does not define, and who reads it

    @cached_property
    def last_readers(self) -> dict[str, NodeDef]:
        """After which node each name can be forgotten."""
        readers = {name: node for node in self.nodes for name in node.reads}
        for name in self.outputs:
            readers.pop(name, None)
        return readers


@dataclass(frozen=True)
class FunctionDef:
    body: GraphDef
    defaults: Mapping[str, Any]


def arrange(
    inputs: Sequence[str],
    outputs: Sequence[str],
    constants: Mapping[str, np.ndarray | Unreadable],
    nodes: Sequence[NodeDef],
) -> GraphDef:
    given = {*inputs, *constants}
    if len(set(inputs)) < len(inputs):
        raise ModelError(f"two inputs have the same name, among {list(inputs)}")
    producers: dict[str, NodeDef] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in given or name in producers:
                raise ModelError(f"{node.label} gives {name!r}, which is already defined")
            producers[name] = node

    needed = dict.fromkeys(outputs, "an output")
    live = []
    for node in reversed(list(_in_order(nodes, producers))):
        if node.is_effect or any(name in needed for name in node.outputs if name):
            live.append(node)
            needed.update(dict.fromkeys(node.reads, node.label))
    captures = {name: reader for name, reader in needed.items() if name not in given and name not in producers}
    used = {name: constant for name, constant in constants.items() if name in needed}
    return GraphDef(tuple(inputs), tuple(outputs), used, live[::-1], captures)


def require_closed(graph: GraphDef) -> None:
    for name, reader in graph.captures.items():
        raise ModelError(f"{reader} needs {name!r}, which nothing defines")


def _in_order(nodes: Sequence[NodeDef], producers: Mapping[str, NodeDef]) -> Iterator[NodeDef]:
    """The file's order, except that a node comes before the first one that reads it."""
    finished: dict[NodeDef, bool] = {}
    for root in nodes:
        if root in finished:
            continue
        finished[root] = False
        path = [(root, iter(root.reads))]
        while path:
            node, unread = path[-1]
            name = next(unread, None)
            if name is None:
                finished[node] = True
                yield path.pop()[0]
            elif (producer := producers.get(name)) and not finished.get(producer):
                if producer in finished:
                    raise ModelError(f"{producer.label} is part of a cycle: it depends on its own output {name!r}")
                finished[producer] = False
                path.append((producer, iter(producer.reads)))
