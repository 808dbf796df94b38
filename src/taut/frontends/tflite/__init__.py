"""Reads TFLite models, with the arithmetic of LiteRT's reference kernels."""

from taut.frontends.tflite.source import read
