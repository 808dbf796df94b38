"""Real models on the Arm application processors, through `model.run` and qemu-user."""

import itertools
import sys

import numpy as np
import pytest
from support import c_kernels, lookup, tflite_models
from support.compiled import UNOPTIMISED
from support.lookup import TABLE

import taut
from benchmarks import zoo
from taut import targets
from taut.errors import BuildError, InputError

IDS, GAIN = np.array([[9, 0, 5, 3]]), np.array(2, np.float32)


def require_tools(name):
    c_kernels.compiler_for(targets.resolve(name))
    return c_kernels.launcher(name)


@pytest.mark.parametrize(
    ("name", "target"),
    [*itertools.product(["kws", "vww", "resnet8", "ad01"], ["armv7", "aarch64+dotprod"]), ("kws", "aarch64")],
)
def test_int8_models_give_the_bits_of_litert(models, name, target):
    require_tools(target)
    path, rng = models / f"mlperf_{name}_int8.tflite", np.random.default_rng(0)
    (port,) = taut.compile(path, target=target).inputs
    shape = [1 if isinstance(size, str) else size for size in port.shape]
    # Quieter inputs too, for which the softmax does not saturate.
    calls = [[tflite_models.random_array(rng, port.dtype, shape) >> shift] for shift in (0, 3)]
    options = {"compress": "always", "cflags": UNOPTIMISED} if target == "aarch64" else {}
    model = taut.compile(path, target=target, shapes={port.name: shape}, **options)
    for inputs, expected in zip(calls, tflite_models.run_litert(path, calls), strict=True):
        np.testing.assert_array_equal(*model(*inputs).values(), *expected, strict=True)


@pytest.mark.parametrize(("name", "target"), [("mnist_8", "armv7"), ("micro_kws_m_fp32", "aarch64")])
@pytest.mark.usefixtures("models")
def test_float_models_agree_with_onnx_runtime_and_threads_and_compression_change_no_bit(name, target):
    require_tools(target)
    entry = zoo.MODELS[name]
    path, inputs = entry.locate(), entry.sample(np.random.default_rng(0))
    plain, packed = (
        list(taut.compile(path, target=target, threads=threads, compress=compress, cflags=cflags).run(inputs).values())
        for threads, compress, cflags in ((1, "never", UNOPTIMISED), (3, "always", None))
    )
    zoo.check_close(plain, zoo.onnx_runtime(path).run(None, inputs))
    assert [array.tobytes() for array in packed] == [array.tobytes() for array in plain]


@pytest.mark.parametrize("target", ["armv7", "aarch64"])
def test_state_sizes_threads_and_statuses_pass_through_the_emulator(target):
    require_tools(target)
    model = lookup.model(target=target, state=True, threads=2)
    for call, ids in enumerate((IDS, IDS[:, :2], IDS[:, 1::2]), 1):
        results = model(ids, GAIN)
        np.testing.assert_array_equal(results["values"], TABLE[ids] * 2, strict=True)
        np.testing.assert_array_equal(results["positive"], (TABLE[ids] * 2)[ids >= 5], strict=True)
        assert results["facts"].tolist() == [call, 2]
    model.reset()
    assert model(IDS, GAIN)["facts"][0] == 1
    with pytest.raises(InputError, match="outside its tensor"):
        model(IDS + 1, GAIN)
    with pytest.raises(InputError, match="seq must be at least 2"):
        model(IDS[:, :1], GAIN)


@pytest.mark.parametrize(
    ("target", "lacking", "having"),
    [
        ("aarch64+dotprod", "cortex-a53", "cortex-a76"),
        ("aarch64+bf16", "cortex-a76", "max"),
        ("armv7", "cortex-a9", "cortex-a7"),
    ],
)
def test_a_processor_that_lacks_the_instructions_gets_a_status(target, lacking, having, tmp_path):
    resolved = targets.resolve(target)
    compiler, *flags = c_kernels.compiler_for(resolved)
    qemu = resolved.emulator.command[0]
    lookup.model(target=target).export(tmp_path)
    lookup.shell(
        "make", f"CC={compiler}", f"CFLAGS={lookup.STRICT}", f"LDFLAGS={' '.join(flags)}", "example", cwd=tmp_path
    )
    refused = lookup.run_example(tmp_path, [1, 2], launcher=(qemu, "-cpu", lacking), check=False)
    assert refused.returncode == 2 and "status 7" in refused.stderr
    lookup.assert_example_is_right(tmp_path, launcher=(qemu, "-cpu", having))


def test_verify_and_bench_work_through_the_emulator_and_say_that_its_time_means_nothing(models):
    require_tools("armv7")
    arguments = (models / "mnist_8.onnx", "--target", "armv7", "--threads", 1, "--compress", "never")
    arguments += (f"--cflags={' '.join(UNOPTIMISED)}",)
    lookup.shell(sys.executable, "-m", "taut", "verify", *arguments)
    assert "means nothing" in lookup.shell(sys.executable, "-m", "taut", "bench", *arguments, "--seconds", 0).stdout


def test_export_needs_no_tools_and_a_run_names_the_missing_package(monkeypatch, tmp_path):
    monkeypatch.setattr("taut.targets.host.architecture", lambda: "riscv64")
    monkeypatch.setenv("PATH", str(tmp_path))
    model = lookup.model(target="aarch64")
    model.export(tmp_path / "out")
    assert (tmp_path / "out" / "lookup.c").exists()
    with pytest.raises(BuildError, match="apt install gcc-aarch64-linux-gnu"):
        model(IDS, GAIN)
    (tmp_path / "aarch64-linux-gnu-gcc").touch(0o755)
    with pytest.raises(BuildError, match="apt install qemu-user"):
        model(IDS, GAIN)
