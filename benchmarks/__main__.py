import argparse

from benchmarks import models, zoo
from benchmarks.measure import processor

parser = argparse.ArgumentParser("python -m benchmarks", description="Times taut beside its peers. Run nothing else.")
parser.add_argument("--suites", nargs="+", choices=("onnx", "tflite", "language"), default=["onnx", "tflite"])
parser.add_argument("--models", nargs="+", choices=zoo.MODELS, default=list(zoo.MODELS), help="of the onnx suite")
parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
parser.add_argument("--target", default="native")
parser.add_argument("--seconds", type=float, default=3, help="for each contender in each row")
arguments = parser.parse_args()

print(f"Processor: {processor()}\n")
if "onnx" in arguments.suites:
    models.run(arguments.models, arguments.threads, arguments.target, arguments.seconds)
if "tflite" in arguments.suites:
    from benchmarks import tiny

    tiny.run(arguments.target, arguments.seconds)
if "language" in arguments.suites:
    from benchmarks import language

    language.run(max(arguments.threads), arguments.target)
