"""The barrier while no rank dies. Starting a job takes a while, so each job serves several tests."""

import subprocess
import sys

import numpy as np
import pytest
from support.ranks import run_ranks

import taut
from taut.distributed import library, waiting

BARRIERS = 10_000

HEALTHY = f"""
import random
group, delays = Group("steps"), random.Random(RANK)
report(place=[group.rank, group.size])
entered, left = [], []
for _ in range({BARRIERS}):
    if delays.random() < 0.05:
        time.sleep(delays.uniform(0, 3e-4))
    entered.append(time.monotonic_ns())
    group.barrier(timeout_us=delays.choice([None, 2**31 - 1]))
    left.append(time.monotonic_ns())
report(entered=entered, left=left)

token = [1, 2]
report(same=group.barrier(token) is token and token == [1, 2] and group.barrier() is None)

names = ["x" * 127, "é\\n\\"*/", "z"]
groups = {{name: Group(name) for name in names[RANK % 3 :] + names[: RANK % 3]}}
for name in names:
    groups[name].barrier()
Group("z").barrier() if RANK else groups["z"].barrier()

report(as_data=error_of(group._channel.claim, "data"))
group.barrier()

# Half the ranks wait in one domain and half in another.
for name in ("odd", "even"):
    Group(name).barrier()
started = time.monotonic()
report(crossed=error_of(Group("odd" if RANK % 2 else "even").barrier, timeout_us=150_000))
report(waited=time.monotonic() - started, again=error_of(Group("odd" if RANK % 2 else "even").barrier))
group.barrier()

everyone = group.shrink()
report(everyone=[everyone.size, everyone.old_to_new, everyone.new_to_old])
Group("odd").barrier(elastic=everyone)
Group("even").barrier()

# Rank 0 gives up. The others come late, pass that barrier, and wait in the next one with no timeout.
if RANK == 0:
    report(early=error_of(group.barrier, timeout_us=1))
    signal_file("gave up")
    await_file("waiting 3")
else:
    await_file("gave up")
    signal_file(f"waiting {{RANK}}")
    report(late=error_of(group.barrier) or error_of(group.barrier))
group.barrier(elastic=group.shrink())

Group("mixed")._channel.claim("data" if RANK == 2 else "barriers")
report(mixed=error_of(Group("mixed")._channel.communicator, None) if RANK == 2 else error_of(Group("mixed").barrier))
group.barrier()

if RANK == 1:
    started = time.monotonic()
    spent = time.process_time()
    report(deserted=error_of(group.barrier))
    report(busy=(time.process_time() - spent) / (time.monotonic() - started))
"""


@pytest.fixture(scope="module")
def ranks():
    results = run_ranks(4, HEALTHY).results
    return [results[rank] for rank in range(4)]


def test_each_rank_knows_its_place(ranks):
    assert [rank["place"] for rank in ranks] == [[0, 4], [1, 4], [2, 4], [3, 4]]


def test_no_rank_leaves_before_the_last_has_entered(ranks):
    entered, left = (np.array([rank[key] for rank in ranks]) for key in ("entered", "left"))
    assert entered.shape == (4, BARRIERS)
    assert (left.min(axis=0) >= entered.max(axis=0)).all()


def test_the_argument_itself_comes_back(ranks):
    assert all(rank["same"] for rank in ranks)


def test_a_barrier_does_not_release_another_domain_and_times_out_no_earlier_than_asked(ranks):
    for rank in ranks:
        assert rank["crossed"].startswith("BarrierTimeout")
        assert rank["waited"] >= 0.15
        assert "broken by an earlier error" in rank["again"]


def test_a_domain_for_barriers_carries_nothing_else(ranks):
    assert all("carries barriers, so it cannot carry data" in rank["as_data"] for rank in ranks)


def test_ranks_that_disagree_on_a_domains_use_all_get_an_error(ranks):
    assert "carries data on rank 2, and barriers on rank 0" in ranks[2]["mixed"]
    assert all(rank["mixed"] for rank in ranks)


def test_a_shrink_after_a_timeout_keeps_every_rank(ranks):
    assert all(rank["everyone"] == [4, [0, 1, 2, 3], [0, 1, 2, 3]] for rank in ranks)


def test_a_shrink_releases_ranks_that_passed_the_barrier_on_which_another_timed_out(ranks):
    assert ranks[0]["early"].startswith("BarrierTimeout")
    assert all(rank["late"].startswith("RankFailure") for rank in ranks[1:])


def test_a_rank_does_not_wait_for_ranks_that_have_ended_and_leaves_its_core_free(ranks):
    assert ranks[1]["deserted"].startswith("RankFailure")
    assert ranks[1]["busy"] < 0.5


def test_a_script_runs_alone_as_one_rank():
    script = """
    group = Group("alone")
    elastic = group.shrink(timeout_us=1)
    report(facts=[group.rank, group.size, elastic.new_to_old, group.barrier("x", 10**7, elastic)])
    report(wrong=error_of(group.barrier, elastic=[0]), foreign=error_of(group.barrier, elastic=Elastic((0, -1))))
    """
    (alone,) = run_ranks(1, script, starter=[]).results.values()
    assert alone["facts"] == [0, 1, [0], "x"]
    assert "not list" in alone["wrong"]
    assert "from another job" in alone["foreign"]


def test_without_fault_tolerance_barriers_work_and_scale_in_is_refused():
    script = """
    group = Group("plain")
    group.barrier()
    report(shrink=error_of(group.shrink))
    if RANK:
        report(timeout=error_of(Group("new").barrier, timeout_us=1000))
        signal_file("gave up")
    else:
        await_file("gave up")
        report(late=error_of(Group("new").barrier))
    """
    mpiexec = [library.find_mpiexec(), "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    results = run_ranks(2, script, starter=mpiexec, env={"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}).results
    assert all("needs Open MPI's fault tolerance" in results[rank]["shrink"] for rank in (0, 1))
    assert results[1]["timeout"].startswith("BarrierTimeout")
    assert results[0]["late"].startswith("RankFailure")


@pytest.mark.parametrize("name", ["", "x" * 128, None, b"bytes"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(taut.TautError, match="1 to 127 characters"):
        taut.distributed.Group(name)


@pytest.mark.parametrize("timeout_us", [0, -1, 2**31, 1.5, True, "1"])
def test_a_bad_timeout_is_refused(timeout_us):
    with pytest.raises(taut.TautError, match="from 1 to 2147483647"):
        waiting.seconds_of(timeout_us)


def test_the_errors_are_group_errors_and_taut_errors():
    distributed = taut.distributed
    assert all(
        issubclass(error, distributed.GroupError) for error in (distributed.BarrierTimeout, distributed.RankFailure)
    )
    assert issubclass(distributed.GroupError, taut.TautError)


def test_without_the_extra_the_error_names_it():
    script = "import sys, taut; sys.modules['mpi4py'] = None; taut.distributed.Group('a')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "OptionError" in result.stderr
    assert "pip install '.[mpi]'" in result.stderr
