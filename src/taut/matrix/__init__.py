"""One matrix, compressed or packed, and products with it, without a model."""
