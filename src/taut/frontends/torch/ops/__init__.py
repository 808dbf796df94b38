"""ATen's operators, by family. Importing a module registers its operators."""

from taut.frontends.torch.ops import (
    activations,
    collectives,
    elementwise,
    factories,
    images,
    indexing,
    layers,
    padding,
    recurrent,
    reductions,
    resampling,
    scalars,
    shapes,
)
