"""Release 0.1.0 itself at one end of the protocol, or above this library.

`make test-matrix` builds it from git.
"""

import os
import signal
import sys
from pathlib import Path

import pytest

from jobs import PACKAGE, finish, free_port, json_lines, result_of, run, script, wait_until
from traces import COMPLETE, load, verdict

OLD = Path(os.environ.get("RELEASE_0_1_0", ""), "bin")
NEW = Path(sys.executable).parent

pytestmark = [
    pytest.mark.skipif("RELEASE_0_1_0" not in os.environ, reason="it is in make test-matrix only"),
    pytest.mark.skipif(
        not (OLD / "sidetrace").exists(), reason="the git history lacks release 0.1.0 (64c68dd)"
    ),
]


def launcher_or_rank(ranks):
    """With several ranks it starts them, and they keep step by the clock."""
    import os
    import select
    import subprocess
    import sys
    import time

    if ranks > 1 and "RANK" not in os.environ:
        sizes = {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
        shared = os.environ | sizes | {"BEGAN": str(time.monotonic())}
        command = [sys.executable, *sys.argv]
        names = map(str, range(ranks))
        for each in [
            subprocess.Popen(command, env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in names
        ]:
            each.wait()
        return

    import sidetrace

    began, step = float(os.environ.get("BEGAN", time.monotonic())), 0
    while not select.select([sys.stdin], [], [], max(0, began + 0.02 * step - time.monotonic()))[0]:
        with sidetrace.span("work"):
            pass
        sidetrace.step()
        step += 1


class Pair:
    """A job of one release, and the command of the other."""

    def __init__(self, spawn, job_bin, command_bin, ranks, over_tcp, flags):
        self.spawn, self.ranks, self.command = spawn, ranks, command_bin / "sidetrace"
        port = free_port()
        self.where = ["--hosts", f"127.0.0.1:{port}"] if over_tcp else []
        listen = ["--listen", port] if over_tcp else []
        program = [job_bin / "python", *script(launcher_or_rank, ranks)[1:]]
        self.job = spawn(job_bin / "sidetrace", "run", *listen, *flags, "--", *program)
        self.wait_for_all(lambda status: (status.get("step") or 0) > 10)

    def ask(self, *words, status=0):
        return json_lines(run([self.command, *words, *self.where], status=status).stdout)

    def wait_for_all(self, condition):
        def holds():
            statuses = self.ask("status", "--json", status=None)
            return sum(map(bool, map(condition, statuses))) == self.ranks

        wait_until(holds)

    def capture(self, *words):
        return self.ask("capture", "--json", *words)

    def check(self, reports, steps=None):
        assert [verdict(report) for report in reports] == [COMPLETE] * self.ranks
        traces = [load(report["output"]) for report in reports]
        assert [trace.report["rank"] for trace in traces] == list(range(self.ranks))
        assert all(trace.spans("work") for trace in traces)
        if steps:
            (window,) = {tuple(trace.steps()) for trace in traces}
            assert [len(window), *(len(t.spans("work")) for t in traces)] == [steps] * (
                1 + self.ranks
            )


@pytest.fixture(params=["old job", "old command"])
def bins(request):
    return (OLD, NEW) if request.param == "old job" else (NEW, OLD)


@pytest.fixture(params=["1 local", "2 local", "1 tcp", "2 tcp"])
def start_pair(request, bins, spawn, monkeypatch):
    ranks, transport = request.param.split()
    monkeypatch.setenv("TMPDIR", os.getcwd())
    return lambda *flags: Pair(spawn, *bins, int(ranks), transport == "tcp", flags)


def test_the_ranks_are_listed_and_record_the_same_steps(start_pair):
    pair = start_pair()
    assert [each["rank"] for each in pair.ask("ls", "--json")] == list(range(pair.ranks))
    pair.check(pair.capture("--steps", "3", "-o", "a"), steps=3)
    pair.check(pair.capture("--duration", "500ms", "-o", "b"))
    if not pair.where:
        pair.check(pair.capture("--steps", "2", "--pid", pair.job.pid), steps=2)
    assert finish(pair.job) == ("", "")


@pytest.mark.parametrize("how", ["stop", "interrupt"])
def test_a_capture_is_stopped(start_pair, how):
    pair = start_pair()
    client = pair.spawn(pair.command, "capture", "--json", "--until-stopped", *pair.where)
    pair.wait_for_all(lambda status: status["stage"] == "collect" and status["capture"]["events"])
    if how == "stop":
        run([pair.command, "stop", *pair.where])
    else:
        client.send_signal(signal.SIGINT)
    pair.check(json_lines(finish(client)[0]))


def test_stacks_asks_for_a_newer_job(start_pair, bins):
    if bins[0] != OLD:
        pytest.skip("release 0.1.0 has no such command")
    pair = start_pair()
    errors = run([pair.command, "stacks", *pair.where], status=1).stderr
    assert errors.count("too old to show stacks") == pair.ranks


def test_a_look_back(start_pair):
    pair = start_pair("--flight")
    pair.check(pair.capture("--last-steps", "3"), steps=3)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_detached_capture_is_written_by_the_job(spawn, bins, ranks):
    pair = Pair(spawn, *bins, ranks, over_tcp=False, flags=[])
    run([pair.command, "capture", "--steps", "3", "--detach"])
    pair.wait_for_all(lambda status: status["stage"] == "idle")
    pair.check([status["capture"] for status in pair.ask("status", "--json")], steps=3)


def operators_of_the_old_package():
    from pathlib import Path

    import torch

    import sidetrace

    with sidetrace.record(output="t.json", shapes=True) as capture:
        torch.ones(2, 3) @ torch.ones(3, 4)
    capture.wait()
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return [sidetrace.__file__, [path for path in mapped if "libsidetrace.so" in path]]


def test_the_old_package_records_operators_through_this_library():
    (package,) = OLD.parent.glob("lib/*/site-packages/sidetrace")
    Path("old").mkdir()
    Path("old/sidetrace").symlink_to(package)
    library = PACKAGE / "libsidetrace.so.0"
    env = {"PYTHONPATH": os.path.abspath("old"), "LD_PRELOAD": str(library)}
    found = result_of(operators_of_the_old_package, env=env)
    assert found == [os.path.abspath("old/sidetrace/__init__.py"), [str(library.resolve())]]
    trace = load("t.json")
    assert verdict(trace.report) == COMPLETE
    assert [span["args"]["Input Dims"] for span in trace.spans("aten::mm")] == [[[2, 3], [3, 4]]]
