"""Building blocks of neural networks, written once over the primitives and shared by the frontends."""
