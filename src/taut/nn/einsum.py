"""Einsum, as matrix products."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from taut import ir
from taut.errors import ModelError
from taut.ir import Dim, Value, dims

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class Labelled:
    """A tensor with a different label on each axis."""

    value: Value
    labels: Sequence[str]

    def grouped(self, *groups: Sequence[str]) -> Value:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        ordered = self.value.transpose([self.labels.index(label) for group in groups for label in group])
        return ordered.reshape([dims.product(sizes[label] for label in group) for group in groups])

    def summed(self, kept: Collection[str]) -> "Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        sums = ir.squeeze(ir.reduce("add", self.value, axes), *axes)
        return Labelled(sums, [label for label in self.labels if label in kept])


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    terms, output = _parse(equation, operands)
    sizes: dict[str, Dim] = {}
    for operand, labels in zip(operands, terms, strict=True):
        for label, dim in zip(labels, operand.shape, strict=True):
            (sizes[label],) = ir.broadcast_shapes([sizes.get(label, 1)], [dim])

    pending = [_label(operand, labels) for operand, labels in zip(operands, terms, strict=True)]
    result = pending.pop(0)
    while pending:
        # Taking the operand that shares most avoids needless outer products.
        shared = [len({*result.labels} & {*other.labels}) for other in pending]
        other = pending.pop(shared.index(max(shared)))
        result = _contract(result, other, {*output, *(label for later in pending for label in later.labels)}, sizes)
    result = result.summed(output)
    return result.grouped(*([label] if label in result.labels else [] for label in output))


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Axes under an ellipsis are numbered from its end."""
    problem = ModelError(f"the equation {equation!r} does not fit {', '.join(map(str, operands))}")

    def expand(term: str, rank: int | None, spare: int = 0) -> list[str]:
        match = _TERM.fullmatch(term)
        if not match:
            raise problem
        head, ellipsis, tail = match.groups()
        count = 0 if not ellipsis else spare if rank is None else rank - len(head + tail)
        labels = [*head, *(str(index) for index in range(count, 0, -1)), *tail]
        if rank not in (None, len(labels)):
            raise problem
        return labels

    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(operands):
        raise problem
    terms = [expand(term, operand.rank) for term, operand in zip(left.split(","), operands, strict=True)]
    used = [label for term in terms for label in term]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = expand(right, None, len({label for label in used if label.isdigit()}))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise problem
    return terms, output


def _label(x: Value, labels: Sequence[str]) -> Labelled:
    """Drops the axes of size 1, which broadcast, and takes the diagonal where a label repeats."""
    labels = [label for label, dim in zip(labels, x.shape, strict=True) if dim != 1]
    x = x.reshape([dim for dim in x.shape if dim != 1])
    while repeated := [axis for axis, label in enumerate(labels) if label in labels[:axis]]:
        axis = repeated[0]
        first = labels.index(labels.pop(axis))
        diagonal = ir.iota(x.shape[first]).reshape([dim if i == first else 1 for i, dim in enumerate(x.shape)])
        x = ir.squeeze(ir.gather(x, [diagonal], [axis]), axis)
    return Labelled(x, labels)


def _contract(a: Labelled, b: Labelled, needed: set[str], sizes: dict[str, Dim]) -> Labelled:
    a, b = a.summed({*needed, *b.labels}), b.summed({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    outer = [[label] for label in batch]
    if inner:
        product = (a.grouped(*outer, rows, inner) @ b.grouped(*outer, inner, columns)).cast(a.value.dtype)
    else:
        product = a.grouped(*outer, rows, []) * b.grouped(*outer, [], columns)
    labels = [*batch, *rows, *columns]
    return Labelled(product.reshape([sizes[label] for label in labels]), labels)
