"""The job forks during a capture."""

import pytest

from jobs import cli_json, finish, obedient_job, result_of, status_of, tell, wait_for_events
from traces import load, verdict


def forks_during(stage):
    import os
    import subprocess
    import sys

    import sidetrace

    def in_child():
        links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        links = [link for link in links if ".children" not in link]  # its own journal
        # While writing, the fork may fall between the opening of a file and its registration.
        assert sum("/t.json" in link or "socket:" in link for link in links) <= (stage == "write")
        sidetrace.toggle(False)
        sidetrace.step()
        capture.stop()
        capture.cancel()
        assert capture.wait().reason in ("forked", None)
        sys.exit(3)  # with every exit handler

    def fork_if_in(this_stage):
        if this_stage != stage:
            return
        assert capture.wait_for("ready" if stage == "pending" else stage)
        assert os.waitstatus_to_exitcode(os.waitpid(os.fork() or in_child(), 0)[1]) == 3
        subprocess.run([sys.executable, "-c", "import sidetrace"], check=True)

    sidetrace.start_server()
    capture = sidetrace.capture(start_step=2, warmup_steps=1, steps=1, output="t.json")
    for this_stage in ("pending", "warmup", "collect", "write"):
        fork_if_in(this_stage)
        for _ in range(20_000):
            sidetrace.instant(this_stage)
        sidetrace.step()
    return capture.wait(), os.listdir(os.environ["SIDETRACE_DIR"])


@pytest.mark.parametrize("stage", ["pending", "warmup", "collect", "write"])
def test_a_child_leaves_its_parents_capture_and_socket_alone(stage):
    report, sockets = result_of(forks_during, stage)
    assert verdict(report) == ("complete", "done", None)
    assert load("t.json").names() == ["collect"] * 20_000
    assert len(sockets) == 1


def test_only_the_parent_answers(launch):
    job = launch(obedient_job)
    tell(job, "begin(output='t.json'); work(1)")
    tell(job, "child = os.fork() or (sidetrace.instant('child'), time.sleep(3600))")
    wait_for_events(job, 10)
    assert [listed["pid"] for listed in cli_json("ls")] == [job.pid]
    assert {status_of(job)["step"] for _ in range(10)} == {1}
    tell(job, "os.kill(child, 9)")
    finish(job)


def loads_data_while_captures_come_and_go():
    import threading

    import torch

    import sidetrace

    outcomes = []
    is_done = threading.Event()

    def capture_again_and_again():
        while not is_done.is_set():
            report = sidetrace.capture(duration="2ms", output="t.json").wait()
            # A worker that starts with the capture may be late for it, and then says so.
            is_late = report.outcome == "partial" and "children" in report.message
            outcomes.append("complete" if is_late else report.outcome)

    other = threading.Thread(target=capture_again_and_again)
    other.start()
    data = torch.utils.data.TensorDataset(torch.arange(8))
    totals = []
    for method in ["fork"] * 15 + ["spawn"]:
        workers = 2 if method == "fork" else 1
        loader = torch.utils.data.DataLoader(
            data, num_workers=workers, multiprocessing_context=method, timeout=100
        )
        totals.append(sum(int(item) for (item,) in loader))
    is_done.set()
    other.join()
    return totals, sorted(set(outcomes))


@pytest.mark.usefixtures("_addon")
def test_data_loader_workers_start_at_any_moment_of_a_capture():
    assert result_of(loads_data_while_captures_come_and_go) == [[28] * 16, ["complete"]]
