"""Runs the contests of many models, each in a process that suits it."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from importlib.metadata import version
from multiprocessing import get_context

from benchmarks import contest, zoo
from benchmarks.measure import processor
from benchmarks.results import EMX, LITERT, ONNX_RUNTIME, OPENVINO, TAUT, Row
from taut import targets, toolchain
from taut.targets import host

_PACKAGES = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", LITERT: "ai-edge-litert", EMX: "emx-onnx-cgen"}
_BEYOND_AVX2 = {"avx512f", "avxvnni"}


def setting(target: str) -> str:
    compiler = subprocess.check_output([*toolchain.find_compiler((), ()).command, "--version"], text=True)
    peers = ", ".join(f"{name} {version(package)}" for name, package in _PACKAGES.items())
    machine = f"{processor()}, target `{targets.resolve(target).name}`, {compiler.splitlines()[0]}"
    return f"Measured on {machine}, beside {peers}."


def run(
    models: Sequence[str], thread_counts: Sequence[int], target: str, seconds: float
) -> Iterator[Row | contest.DisagreementError]:
    jobs = [(model, variant) for model in models for variant in _variants(model, target)]
    if len(models) > 1:
        with ProcessPoolExecutor(min(4, os.cpu_count() or 1), get_context("spawn")) as builders:
            for build in [builders.submit(_build, model, target, variant) for model, variant in jobs]:
                build.result()
    for model, variant in jobs:
        for threads in thread_counts:
            print(f"{model}, {variant}, threads={threads}", file=sys.stderr, flush=True)
            try:
                row = (_run_on_avx2 if variant == "avx2" else contest.run)(model, variant, threads, target, seconds)
            except contest.DisagreementError as error:
                yield error
                continue
            yield row
            if variant == "plain" and model in zoo.SUITES["onnx"] and _all_is_avx2(target):
                yield _beside_openvino_alone(row)


def _run_on_avx2(*job: object) -> Row:
    """In a process of its own, since OpenVINO reads its limit once. Held so, it crashes on some models."""
    try:
        with ProcessPoolExecutor(1, get_context("spawn"), _hold_to_avx2) as held:
            return held.submit(contest.run, *job).result()
    except BrokenProcessPool:
        # If the crash was taut's, it happens again here.
        return contest.run(*job, crashing=[OPENVINO])


def _variants(model: str, target: str) -> Iterator[str]:
    yield "plain"
    if model in zoo.LARGE and targets.resolve(target).multiplies_bf16:
        yield "bf16"
    if model in zoo.SUITES["onnx"] and targets.runs_here(targets.resolve("avx2")) and not _all_is_avx2(target):
        yield "avx2"


def _all_is_avx2(target: str) -> bool:
    """Whether the plain contest already sets `avx2` against OpenVINO on AVX2."""
    return targets.resolve(target).name == "avx2" and not host.features() & _BEYOND_AVX2


def _beside_openvino_alone(row: Row) -> Row:
    rounds = {name: times for name, times in row.rounds.items() if name in (TAUT, OPENVINO)}
    absent = {name: reason for name, reason in row.absent.items() if name == OPENVINO}
    return replace(row, variant="avx2", rounds=rounds, absent=absent)


def _build(model: str, target: str, variant: str) -> None:
    contest.compile_model(model, target, variant)


def _hold_to_avx2() -> None:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
