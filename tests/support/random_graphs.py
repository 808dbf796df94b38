"""Seeded random modules over the IR's primitives."""

import random

import numpy as np
from support.compiled import module_of, random_array

from taut import ir
from taut.ir import dims
from taut.ir.dtypes import BF16, F16, F32, I8, I32, I64, U8

AWKWARD = (1, 2, 3, 7, 8, 9, 15, 16, 17, 33)


def _size(chance, name, sizes=AWKWARD, least=1):
    size = chance.choice(sizes) + least - 1
    return dims.bounded(name, least, size) if chance.random() < 0.25 else size


def _constant(chance, dtype, shape):
    rng = np.random.default_rng(chance.getrandbits(32))
    return ir.constant(random_array(rng, dtype, [dims.upper(size) for size in shape]))


def _with_weights(chance, product, x_shape, w_shape):
    """`product(x, w)` in one of the encodings, and then some element-wise work."""
    x_type, w_type = chance.choice([(F32, F32)] * 5 + [(F32, BF16), (F32, F16), (U8, I8), (I8, I8), (U8, U8), (I8, U8)])
    is_constant = not dims.symbols(*w_shape) and chance.random() < 0.65

    def body(x, w):
        y = product(x, _constant(chance, w_type, w_shape) if is_constant else w)
        for _ in range(chance.randrange(3)):
            shape = [size if isinstance(size, int) and chance.random() < 0.5 else 1 for size in y.shape]
            y = ir.apply(chance.choice(["add", "mul", "max"]), y, _constant(chance, y.dtype, shape))
        return ir.move_axis(y, 1, -1) if chance.random() < 0.4 else y

    return module_of(body, (x_type, x_shape), (w_type, w_shape))


def matmul(seed):
    chance = random.Random(seed)
    rows, depth, columns = _size(chance, "m"), _size(chance, "k"), _size(chance, "n", (*AWKWARD, 70))
    left, right = chance.choice([((), ()), ((), ()), ((3,), ()), ((2,), (2,)), ((2, 1), (3,))])
    if chance.random() < 0.3:
        return _with_weights(
            chance, lambda x, w: ir.move_axis(w, -1, -2) @ x, (*left, depth, rows), (*right, depth, columns)
        )
    return _with_weights(chance, ir.matmul, (*left, rows, depth), (*right, depth, columns))


def _sliding(chance):
    rank = chance.choice([1, 2, 2, 2, 3])
    window, strides, dilations = ([chance.choice(each) for _ in range(rank)] for each in ((1, 2, 3), (1, 2), (1, 1, 2)))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    space = [_size(chance, f"s{axis}", (1, 2, 5, 9), span) for axis, span in enumerate(spans)]
    # As SAME padding does, some pads depend on the size.
    pads = [(chance.randrange(2), size % 2 if chance.random() < 0.5 else chance.randrange(3)) for size in space]
    return space, window, (strides, dilations, pads)


def conv(seed):
    chance = random.Random(seed)
    space, window, sliding = _sliding(chance)
    depthwise = (chance.choice(AWKWARD), 1, chance.choice([1, 1, 2]))
    groups, depth, columns = chance.choice([depthwise, *[(n, *chance.choices(AWKWARD[:9], k=2)) for n in (1, 1, 3)]])
    x_shape, w_shape = (_size(chance, "batch", (1, 2)), groups * depth, *space), (groups * columns, depth, *window)
    return _with_weights(chance, lambda x, w: ir.conv(x, w, *sliding, groups), x_shape, w_shape)


def narrow_groups(seed):
    chance = random.Random(seed)
    space, window, sliding = _sliding(chance)
    groups, depth = chance.choice([3, 4, 7, 9]), chance.choice([2, 4, 8])
    w = _constant(chance, F32, (groups * depth, depth, *window))
    x_shape = (_size(chance, "batch", (1, 2)), groups * depth, *space)
    return module_of(lambda x: ir.conv(x, w, *sliding, groups), (F32, x_shape))


def pool(seed):
    chance = random.Random(seed)
    space, window, sliding = _sliding(chance)
    function, shape = chance.choice(["max", "add"]), (chance.choice([1, 2]), _size(chance, "channels"), *space)
    return module_of(lambda x: ir.pool(function, x, window, *sliding), (chance.choice([F32, F32, F32, I8]), shape))


def attention(seed):
    chance = random.Random(seed)
    queries, keys, depth, value_depth = _size(chance, "q"), _size(chance, "k"), *chance.choices(AWKWARD, k=2)
    batch, key_heads, sharing = chance.choices([1, 2], k=3)
    causal = chance.choice([None, None, 0, dims.maximum(keys - queries, 0)])
    window, masked = 0 if causal is None else chance.choice([0, 3]), chance.random() < 0.5
    return module_of(
        lambda q, k, v, mask: ir.attention(q, k, v, 0.3, mask if masked else None, causal, window),
        (F32, (batch, key_heads * sharing, queries, depth)),
        (F32, (batch, key_heads, keys, depth)),
        (F32, (batch, key_heads, keys, value_depth)),
        (F32, (chance.choice([1, queries]), keys)),
    )


def tangle(seed, shape=None, steps=10):
    """Views, copies, updates, loops and state over a few tensors of one shape, which compete for memory."""
    chance = random.Random(seed)
    shape = shape or (chance.choice(AWKWARD[:5]), chance.choice(AWKWARD))
    stateful = chance.random() < 0.6
    if not stateful and chance.random() < 0.6:
        shape = (dims.bounded("rows", 1, shape[0]), shape[1])

    def body(*values):
        return _Tangle(chance, shape).grow(list(values), steps, results=4)

    return module_of(body, (F32, shape), (F32, shape), state=[(F32, shape)] * 2 * stateful)


class _Tangle:
    def __init__(self, chance, shape):
        self.chance, self.shape = chance, shape
        self.moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]

    def grow(self, values, steps, results, depth=0):
        for _ in range(steps):
            a, b = self.chance.choice(values[-3:]), self.chance.choice(values)
            if depth < 2 and self.chance.random() < 0.15:
                values += self.steer(a, b, values, depth + 1)
            else:
                values.append(self.chance.choice(self.moves)(a, b, self.chance.randrange(2)))
        chosen = [values[-1], *self.chance.choices(values, k=results - 1)]
        return self.chance.sample(chosen, results)

    def steer(self, a, b, values, depth):
        def body(*carried):
            return self.grow([*values, *carried], self.chance.randrange(4), 2, depth)

        if self.chance.random() < 0.5:
            return ir.loop(self.chance.choice([2, 3]), [a, b], lambda _, *carried: body(*carried))
        return ir.branch(ir.narrow(ir.narrow(values[0], 0, 0, 1), 1, 0, 1) < 0.0, body, body)

    def part(self, x, axis):
        """Some of `x`, and where it starts."""
        size = self.shape[axis]
        start, length = self.chance.choice([(0, size // 2), (size // 2, size - size // 2), (size - 1, 1), (0, 1)])
        return ir.narrow(x, axis, start, length), start

    def move_map(self, a, b, axis):
        return ir.apply("tanh", a) + b if axis else ir.where(a < b, b, a) * 0.5

    def move_flip(self, a, b, axis):
        return ir.flip(a, axis)

    def move_shuffle(self, a, b, axis):
        return a.transpose((1, 0)).reshape(self.shape)

    def move_rotate(self, a, b, axis):
        cut = self.shape[axis] // 3
        return ir.concat([ir.narrow(a, axis, cut, self.shape[axis] - cut), -ir.narrow(b, axis, 0, cut)], axis)

    def move_join(self, a, b, axis):
        return ir.narrow(ir.concat([a, b, a], axis), axis, self.chance.randrange(2), self.shape[axis], 2)

    def move_pad(self, a, b, axis):
        padded = ir.pad(a, [(1, axis), (axis, 1)], ir.constant(0.5, F32))
        return ir.narrow(ir.narrow(padded, 0, 0, self.shape[0]), 1, 1, self.shape[1])

    def move_update(self, a, b, axis):
        patch, start = self.part(b, axis)
        start = self.chance.choice([0, start])
        return ir.update(a, patch, [start * (1 - axis), start * axis])

    def move_broadcast(self, a, b, axis):
        return ir.broadcast(ir.narrow(a, axis, 0, 1), self.shape)

    def move_softmax(self, a, b, axis):
        powers = ir.apply("exp", a - ir.reduce("max", a, [axis]))
        return powers / ir.reduce("add", powers, [axis]) + b

    def move_reduce(self, a, b, axis):
        return b - ir.reduce("min", a, self.chance.choice([[axis], [0, 1]]))

    def move_scan(self, a, b, axis):
        return ir.scan("max", a, axis)

    def indices(self, axis):
        picks = ir.apply("rem", ir.iota(self.shape[axis]) * 2, ir.sizes(self.shape[axis])) - 1
        return ir.unsqueeze(picks.cast(self.chance.choice([I32, I64])), 1 - axis)

    def move_gather(self, a, b, axis):
        return ir.gather(a, [self.indices(axis)], [axis]) - b

    def move_scatter(self, a, b, axis):
        return ir.scatter(a, b, [self.indices(axis)], [axis], self.chance.choice([None, "add"]))

    def move_product(self, a, b, axis):
        weights = _constant(self.chance, F32, (self.shape[1],) * 2) * self.shape[1] ** -0.5
        return a @ weights + b


def epilogues(seed):
    """Products whose results go through views and meet each other, constants and broadcasts of an input."""
    rng = np.random.default_rng(seed)
    rows = (6, 18, dims.bounded("rows", 1, 9))[seed % 3]

    def pick(items):
        return items[rng.integers(len(items))]

    def weights(*shape):
        return ir.constant(rng.standard_normal(shape) / 3, F32)

    def viewed(x):
        if rng.random() < 0.5:
            return x.transpose(rng.permutation(x.rank).tolist())
        axis = int(rng.integers(x.rank))
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if isinstance(size, int) and size % 2 == 0 and x.rank < 5:
            return x.reshape((*before, *pick([(2, size // 2), (size // 2, 2)]), *after))
        return x.reshape((*before, size * after[0], *after[1:])) if after else x

    def beside(x, made):
        axis, kind = int(rng.integers(x.rank)), rng.integers(4)
        if kind == 0:
            return weights(*(size if isinstance(size, int) and rng.random() < 0.5 else 1 for size in x.shape))
        other = pick([value for value in made if value.size == x.size]).reshape(x.shape)
        return (other, ir.flip(other, axis), ir.reduce("max", other, [axis]))[kind - 1]

    def body(x, side):
        image = x.transpose((1, 0)).reshape((1, 24, rows, 1))
        convolved = ir.conv(image, weights(24, 24, 3, 1), (1, 1), (1, 1), [(1, 1), (0, 0)])
        made = [side, convolved, x @ weights(24, 24), x @ weights(24, 24)]
        for _ in range(14):
            value, choice = pick(made[-3:]), rng.random()
            if choice < 0.35:
                made.append(viewed(value))
            elif choice < 0.45:
                made.append(value.reshape((rows, 24)) @ weights(24, 24))
            elif choice < 0.55:
                made.append(ir.apply("tanh", value))
            else:
                operands = [value, beside(value, made)][:: pick([1, -1])]
                made.append(ir.apply(pick(["add", "sub", "mul", "max"]), *operands))
        return [made[-1], pick(made[1:-1])]

    return module_of(body, (F32, (rows, 24)), (F32, (rows, 24)))
