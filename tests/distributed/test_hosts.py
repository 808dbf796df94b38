"""Two hosts, which are network namespaces. Ranks 0 and 2 are on one, and ranks 1 and 3 on the other."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.ranks import launch_command, run_ranks
from support.requirements import require

PRIVATE = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
HOSTS = Path(__file__).parents[1] / "support" / "hosts.sh"

START = """
import socket, subprocess
group = Group("hosts")
group.barrier()
report(host=socket.gethostname())

def meet(name, ranks):
    signal_file(f"{name} {RANK}")
    for rank in ranks:
        await_file(f"{name} {rank}")

meet("started", range(4))
"""


@pytest.fixture
def on_two_hosts(tmp_path):
    require(shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin"), "ip is not installed")
    if subprocess.run([*PRIVATE, "ip", "link", "add", "type", "veth"], capture_output=True).returncode:
        pytest.skip("this machine does not allow network namespaces")
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# saved on Windows\r\n10.7.0.2 slots=2\r\n10.7.0.3")
    return [*PRIVATE, HOSTS, tmp_path, *launch_command(4, "--hostfile", tmp_path / "hosts")]


def test_the_job_outlives_a_rank_and_then_a_host_that_is_cut_off(on_two_hosts):
    script = """
if RANK == 3:
    die()
report(death=error_of(group.barrier))
elastic = group.shrink()
group.barrier(elastic=elastic)
meet("shrunk", range(3))
if RANK == 1:
    subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
meet("cut", range(3))
if RANK == 1:
    await_file("finished 0")
    subprocess.run(["ip", "link", "set", "eth0", "up"], check=True)
    while not (error := error_of(group.barrier, elastic=elastic)):
        pass
    report(back=error_of(group.shrink))
else:
    report(silence=error_of(group.barrier, timeout_us=100_000, elastic=elastic))
    meet("timed out", (0, 2))
    elastic = group.shrink(timeout_us=1_000_000)
    report(left=group.barrier(elastic.new_to_old, elastic=elastic))
    meet("finished", (0, 2))
"""
    results = run_ranks(4, START + script, starter=on_two_hosts).results
    assert [results[rank]["host"] for rank in range(4)] == ["host2", "host3", "host2", "host3"]
    assert all(results[rank]["death"].startswith("RankFailure") for rank in range(3))
    assert all(results[rank]["silence"].startswith("BarrierTimeout") for rank in (0, 2))
    assert results[0]["left"] == results[2]["left"] == [0, 2]
    assert "rank 1 was removed" in results[1]["back"]


def test_losing_a_hosts_daemon_ends_the_job_with_a_failure(on_two_hosts):
    script = """
if RANK == 1:
    for pid in map(int, subprocess.check_output(["ip", "netns", "pids", "10.7.0.3"]).split()):
        if Path(f"/proc/{pid}").exists() and Path(f"/proc/{pid}/comm").read_text() == "prted\\n":
            os.kill(pid, signal.SIGKILL)
time.sleep(3600)
"""
    job = run_ranks(4, START + script, starter=on_two_hosts, code=1)
    assert "mpiexec gave up on the job" in job.stderr
