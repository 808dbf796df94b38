"""Compiled C against the interpreter, with no warnings, and with the same bits on any number of threads."""

import pytest
from support import compiled, random_graphs
from support.c_kernels import TARGETS
from support.edge_graphs import EDGES
from support.requirements import require_program

_FAMILIES = {"matmul": 8, "conv": 8, "pool": 3, "attention": 3, "tangle": 5, "epilogues": 1}
# Each build draws other graphs, so that together they cover more.
_BUILDS = [
    *((target, "cc", ()) for target in TARGETS),
    ("native", "clang", ()),
    *((target, "cc", compiled.SANITIZED) for target in TARGETS[:2]),
]


def _modules(first_seed):
    modules = {name: make() for name, make in EDGES.items()}
    for family, count in _FAMILIES.items():
        modules |= {f"{family}({s})": getattr(random_graphs, family)(s) for s in range(first_seed, first_seed + count)}
    return modules


@pytest.mark.parametrize(("target", "cc", "flags"), _BUILDS)
def test_compiled_graphs_agree_with_the_interpreter(target, cc, flags, tmp_path):
    modules = _modules(100 * _BUILDS.index((target, cc, flags)))
    # clang's OpenMP is a separate package.
    flags = (*flags, "-fno-openmp") if cc == "clang" else flags
    assert compiled.disagreements(modules, tmp_path, target, require_program(cc), flags)[1] == {}


def test_large_graphs_give_the_same_bits_on_any_number_of_threads(tmp_path):
    modules = {seed: random_graphs.tangle(seed, (256, 129), steps=12) for seed in range(10)}
    programs, failures = compiled.disagreements(modules, tmp_path, "native")
    assert failures == {}
    assert sum(program.parallel for program in programs) >= 5
