"""Windows, agreement among ranks and look-backs, when the program's step numbers are odd."""

import pytest

from jobs import SIDETRACE, cli_json, script, wait_until
from traces import load

# Of the loop's own count `n`, and the rank.
NUMBERINGS = {
    "jumps": "32 * n",
    "repeats": "n // 4",
    "restarts": "n % 5",
    "constant": "7",
    "falls": "10**6 - n",
    "one rank skips some": "None if rank == 1 and n in (5, 9, 20) else n",
    "each rank its own": "n * (3 + rank) + 1000 * rank",
}


def numbered_ranks(numbering, count):
    """The ranks keep in step, as they would through a collective."""
    import multiprocessing
    import sys

    train = """
import itertools, os, sidetrace, time
os.environ.update(RANK=str(rank), WORLD_SIZE=str(barrier.parties))
for n in itertools.count(1):
    with sidetrace.span(str(n)):
        time.sleep(0.002)
        barrier.wait()
    if (number := eval(numbering)) is not None:
        sidetrace.step(number)
"""
    context = multiprocessing.get_context("fork")
    names = {"barrier": context.Barrier(count), "numbering": numbering}
    for rank in range(count):
        context.Process(target=exec, args=[train, names | {"rank": rank}], daemon=True).start()
    sys.stdin.read()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_each_rank_records_the_same_iterations(spawn, numbering, count):
    spawn(SIDETRACE, "run", "--flight", "--", *script(numbered_ranks, NUMBERINGS[numbering], count))

    def all_fly():
        ranks = [each for each in cli_json("ls") if each["threads"] and each["step_index"] > 100]
        return len(ranks) == count

    wait_until(all_fly)
    for flags in (["--last-steps", 6], ["--steps", 6], ["--steps", 6, "--align", 4]):
        traces = [load(report["output"]) for report in cli_json("capture", *flags, "-o", "t.json")]
        iterations = [list(map(int, trace.names())) for trace in traces]
        first = iterations[0][0]
        assert iterations == [list(range(first, first + 6))] * count
        assert [len(trace.steps()) for trace in traces] == [6] * count
