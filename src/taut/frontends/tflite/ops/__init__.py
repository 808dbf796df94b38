"""The operators, by family. Each module registers its own."""

from taut.frontends.tflite.ops import (
    activations,
    arithmetic,
    images,
    indexing,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
)
