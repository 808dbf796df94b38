"""From a fused graph to steps: where each tensor lies, how each step is tiled, and where threads meet."""
