"""Runs a script on several ranks, and collects what each reports."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

GUARD_SECONDS = 120

# What every script starts with. `report(key=value)` adds to the rank's results, which outlive its death.
PRELUDE = """\
import json, os, signal, sys, time
from pathlib import Path
import taut
from taut.distributed import BarrierTimeout, Elastic, Group, GroupError, RankFailure

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
FOLDER = Path(__file__).parent

def report(**facts):
    with open(FOLDER / f"{RANK}.results", "a") as file:
        file.write(json.dumps(facts) + "\\n")

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def error_of(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except taut.TautError as error:
        return f"{type(error).__name__}: {error}"

def signal_file(name):
    (FOLDER / name).touch()

def await_file(name):
    while not (FOLDER / name).exists():
        time.sleep(0.005)

"""


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str
    results: dict  # by rank


def launch_command(size, *program):
    return [sys.executable, "-m", "taut", "launch", "-n", str(size), *map(str, program)]


@contextlib.contextmanager
def started(command, **keywords):
    """The process, in a session of its own, which is ended on the way out. The ranks die with their mpiexec."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes, **keywords) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, folder=None, guard=GUARD_SECONDS):
    try:
        stdout, stderr = process.communicate(timeout=guard)
    except subprocess.TimeoutExpired as hung:
        raise AssertionError(f"the job hung. Results: {_results(folder)}\n{hung.stdout}\n{hung.stderr}") from None
    return Finished(process.returncode, stdout, stderr, _results(folder))


def launch(size, *program, **keywords):
    with started(launch_command(size, *program), **keywords) as process:
        return finish(process)


def run_ranks(size, script, *arguments, code=0, starter=None, guard=GUARD_SECONDS, env=None):
    """Runs PRELUDE and `script` under `taut launch`, or after the words of `starter`. `code=None` takes any."""
    with tempfile.TemporaryDirectory(prefix="ranks-") as folder:
        path = Path(folder, "script.py")
        path.write_text(PRELUDE + textwrap.dedent(script))
        command = [*(launch_command(size) if starter is None else starter), sys.executable, path, *arguments]
        with started([*map(str, command)], env=os.environ | (env or {})) as process:
            finished = finish(process, Path(folder), guard)
    assert code in (None, finished.code), finished
    return finished


def wait_until(condition, pause=0.005):
    deadline = time.monotonic() + GUARD_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def pid_of_rank(process, rank):
    """Of the program that `taut launch` runs as that rank, once it has started."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == process.pid:
                variables = dict(item.partition(b"=")[::2] for item in (entry / "environ").read_bytes().split(b"\0"))
                if b"TAUT_LAUNCH_NOTES" in variables and variables[b"OMPI_COMM_WORLD_RANK"] == b"%d" % rank:
                    return int(entry.name)
    return None


def _results(folder):
    return {
        int(path.stem): {
            key: value for line in path.read_text().splitlines() for key, value in json.loads(line).items()
        }
        for path in sorted(folder.glob("*.results") if folder else ())
    }
