"""The ONNX frontend. `read` checks a file and gives a source, which builds the IR for any shapes."""

from taut.frontends.onnx import ops
from taut.frontends.onnx.source import OnnxSource, read
