"""What a plain install, with no extras, can do."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from support import small_models
from support.lookup import shell

import taut

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
INDIRECT = {"google": "onnx", "flatbuffers": "tflite"}  # what a declared package brings and hands to its callers
WITHOUT_MODULES = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from taut.cli import main
sys.stderr = sys.stdout
for command in sys.argv[2:]:
    try:
        main(command.split())
    except SystemExit as ended:
        print("exit code", ended.code)
"""


def modules_of(requirements):
    def normal(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    wanted = set(map(normal, requirements))
    found = {module for module, owners in packages_distributions().items() if wanted & set(map(normal, owners))}
    return found | {module for module, owner in INDIRECT.items() if owner in wanted}


def imported_modules():
    for path in Path(taut.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                yield from (name.partition(".")[0] for name in names)


def test_every_import_is_declared_and_without_extras_their_commands_say_what_to_install(tmp_path, monkeypatch):
    extras = [each for name, listed in PROJECT["optional-dependencies"].items() if name != "dev" for each in listed]
    optional = modules_of(extras)
    assert {*imported_modules()} <= {"taut", *sys.stdlib_module_names, *modules_of(PROJECT["dependencies"]), *optional}

    monkeypatch.chdir(tmp_path)
    small_models.dense(tmp_path / "dense.onnx")
    Path("model.tflite").write_bytes(b"\0\0\0\0TFL3")
    expected = {
        "compile dense.onnx -o out": "Wrote out",
        "inspect dense.onnx --html page.html": "Nothing is unsupported",
        "verify dense.onnx --target generic --threads 1": "pip install onnxruntime",
        "compile model.tflite -o other": "pip install tflite",
    }
    output = shell(sys.executable, "-c", WITHOUT_MODULES, " ".join(optional), *expected).stdout
    for words, said in zip(expected.values(), output.split("exit code"), strict=False):
        assert words in said
    assert re.findall(r"exit code (\d)", output) == ["0", "0", "2", "2"]
