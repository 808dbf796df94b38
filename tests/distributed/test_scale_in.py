"""Ranks die and hang, and the rest go on."""

import sys

import pytest
from support.ranks import run_ranks

ONE_AFTER_ANOTHER = """
first, second = Group("first"), Group("second")
if RANK == 0:
    for rank in range(1, 5):
        await_file(f"started {rank}")
    die()  # before any group has been used
signal_file(f"started {RANK}")
report(failure=error_of(first.barrier))
old = first.shrink()
report(once=[old.size, old.old_to_new, old.new_to_old], place=[first.rank, first.size])
second.barrier(elastic=old)
Group("made later").barrier(elastic=old)
report(without=error_of(first.barrier))
first.barrier(elastic=old)

signal_file(f"passed {RANK}")
if RANK == 2:
    for rank in (1, 3, 4):
        await_file(f"passed {rank}")
    os.kill(os.getpid(), signal.SIGSTOP)  # until the launcher wakes it, at the end
    report(woken=[error_of(first.barrier, elastic=old), error_of(first.shrink)])
    sys.exit(7)
await_file("passed 2")
report(hang=error_of(first.barrier, timeout_us=200_000, elastic=old))
signal_file(f"timed out {RANK}")
for rank in (1, 3, 4):
    await_file(f"timed out {rank}")
new = second.shrink(timeout_us=1_000_000)
report(twice=[new.size, new.old_to_new, new.new_to_old])
first.barrier(elastic=new)
report(stale=error_of(second.barrier, elastic=old if RANK == 3 else new))
first.barrier(elastic=new)
second.barrier(elastic=first.shrink())
second.barrier(elastic=new)
report(finished=True)
"""


@pytest.fixture(scope="module")
def job():
    return run_ranks(5, ONE_AFTER_ANOTHER)


def test_the_survivors_of_rank_0_agree_and_keep_their_numbers(job):
    for rank in (1, 2, 3, 4):
        assert job.results[rank]["failure"].startswith("RankFailure")
        assert job.results[rank]["once"] == [4, [-1, 0, 1, 2, 3], [1, 2, 3, 4]]
        assert job.results[rank]["place"] == [rank, 5]


def test_a_barrier_without_the_elastic_is_refused_and_breaks_nothing(job):
    assert all("no elastic= was given" in job.results[rank]["without"] for rank in (1, 2, 3, 4))


def test_a_stopped_rank_is_removed_and_the_table_still_starts_from_the_first_numbers(job):
    for rank in (1, 3, 4):
        assert job.results[rank]["hang"].startswith("BarrierTimeout")
        assert job.results[rank]["twice"] == [3, [-1, 0, -1, 1, 2], [1, 3, 4]]
        assert job.results[rank]["finished"]


def test_a_removed_rank_that_wakes_learns_that_it_is_out(job):
    assert [error.split(",")[0] for error in job.results[2]["woken"]] == 2 * [
        "RankFailure: rank 2 was removed from the job"
    ]


def test_one_stale_elastic_is_an_error_on_every_rank(job):
    assert "stale" in job.results[3]["stale"]
    assert all("rank 3 refused this call" in job.results[rank]["stale"] for rank in (1, 4))


def test_the_launcher_names_the_lost_ranks_and_succeeds(job):
    assert "rank 0 was ended by signal 9" in job.stderr
    assert "rank 2 exited with 7, and the others went on" in job.stderr


def test_ranks_may_fail_in_every_phase_of_a_shrink():
    script = """
    from taut.distributed import job, scale_in

    group = Group("phases")
    group.barrier()
    present = job.current()
    tell_members, build = present.tell_members, scale_in._Builder.run

    def fail_on(kind, reaching):
        def tell(said, *contents):
            if said != kind:
                return tell_members(said, *contents)
            present.mail.send(reaching, present.epoch.number, said, *contents)
            die()
        present.tell_members = tell

    def shrink_until(size):
        while (elastic := group.shrink()).size > size:
            error_of(group.barrier, elastic=elastic)
        group.barrier(elastic=elastic)
        for rank in elastic.new_to_old:
            signal_file(f"{size} {RANK}")
            await_file(f"{size} {rank}")
        return elastic.new_to_old

    if RANK == 0:
        fail_on("proposed", reaching=[1])
    report(proposing=shrink_until(4))
    if RANK == 4:
        scale_in._Builder.run = lambda builder: die()
    report(building=shrink_until(3))
    if RANK == 2:
        fail_on("ready", reaching=[3])
    report(deciding=shrink_until(2))
    """
    results = run_ranks(5, script).results
    assert results[1] == results[3] == {"proposing": [1, 2, 3, 4], "building": [1, 2, 3], "deciding": [1, 3]}


def test_a_death_and_a_hang_at_once_leave_one_rank_and_the_hung_one_is_ended():
    script = """
    from mpi4py import MPI  # before taut starts MPI

    group = Group("few")
    if RANK == 0:
        await_file("1")
        await_file("2")
        os._exit(3)
    signal_file(str(RANK))
    if RANK == 1:
        time.sleep(3600)
    report(failure=error_of(group.barrier))
    elastic = group.shrink(timeout_us=1)
    report(left=group.barrier(elastic.new_to_old, elastic=elastic))
    """
    impatient = "from taut.distributed import launcher; launcher._STRAGGLER_SECONDS = 0.5; import taut.__main__"
    job = run_ranks(3, script, starter=[sys.executable, "-c", impatient, "launch", "-n", "3"])
    assert job.results[2]["failure"].startswith("RankFailure")
    assert job.results[2]["left"] == [2]
    assert "rank 0 exited with 3, and the others went on" in job.stderr
    assert "rank 1 was ended by signal 9" in job.stderr
