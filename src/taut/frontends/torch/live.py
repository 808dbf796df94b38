"""A program in memory becomes an archive in memory, so that one reader serves both. Only this module needs torch."""

import copy
import io
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from taut.errors import UnsupportedError
from taut.frontends.torch import archive, registry


def serialize(program: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    stream = io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about PyTorch's own internals
            torch.export.save(_with_plain_containers(_decomposed(program)), stream)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot serialise it ({type(error).__name__}: {cause})") from error
    return archive.read_stream(stream, np.frombuffer(stream.getvalue(), np.uint8))


def _decomposed(program: Any) -> Any:
    """Operators that taut implements stay whole, since attention in pieces, for one, is much slower."""
    targets = {
        str(node.target)
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if node.op == "call_function"
    }
    if all(registry.find(target) for target in targets if target.startswith("aten.")):
        return program
    table = torch.export.default_decompositions()
    return program.run_decompositions({op: rule for op, rule in table.items() if not registry.find(str(op))})


def _with_plain_containers(program: Any) -> Any:
    """PyTorch cannot save a program that takes or returns a class of the user's, or even the result of `max`."""

    def plain(spec: Any) -> Any:
        try:
            pytree.treespec_dumps(spec)
        except NotImplementedError:
            return pytree.tree_structure((0,) * spec.num_leaves)
        return spec

    whole = program.module_call_graph[0]
    signature = replace(
        whole.signature, in_spec=plain(whole.signature.in_spec), out_spec=plain(whole.signature.out_spec)
    )
    program = copy.copy(program)
    program._module_call_graph, program._example_inputs = [replace(whole, signature=signature)], None
    return program
