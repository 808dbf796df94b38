"""Speed, beside the peers. Run `python -m benchmarks --help`."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when it is first imported
