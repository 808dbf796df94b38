"""Compile trained neural networks into fast C that needs no library."""
