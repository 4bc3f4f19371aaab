"""Real jobs with planted problems. A busy machine may add findings, but must not change these."""

import json
import re
import sys
from pathlib import Path

import pytest

from jobs import ROOT, SIDETRACE, cli, cli_json, run, script, wait_until

pytestmark = pytest.mark.usefixtures("_addon")

PLANTED = ROOT / "tests/python/planted_job.py"
OF_THE_MACHINE = {"descheduled", "slow_step"}


def marked(path, mark):
    lines = Path(path).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if re.search(rf"\S  # .*\b{mark}\b", line)]
    return str(path), number


def line_of(finding):
    return finding["place"]["file"], finding["place"]["line"]


def findings_of(*arguments):
    found = [each for trace in cli_json("summary", *arguments) for each in trace["findings"]]
    return sorted(found, key=lambda finding: finding["order"])


def first_of(kind, *arguments):
    return next(each for each in findings_of(*arguments) if each["kind"] == kind)


@pytest.fixture(scope="module")
def planted(tmp_path_factory, _addon):
    directory = tmp_path_factory.mktemp("planted")
    environment = {"SIDETRACE_DIR": str(tmp_path_factory.mktemp("d")), "SIDETRACE_PARENT": "none"}
    for kind in "python", "waiting", "interpreter", "data":
        run([sys.executable, PLANTED, f"{kind}_problems"], cwd=directory, env=environment)
    run([sys.executable, PLANTED, "other_jobs"], cwd=directory, env=environment)
    return directory


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("callback", "python_time", "in log_metrics, calling json.dumps"),
        ("tensor_loop", "python_time", "in count_positive"),
        ("copy", "python_time", "calling copy.deepcopy"),
        ("backward_hook", "python_time", "in check_gradient"),
        ("subprocess", "waiting", "waiting for a subprocess"),
        ("file", "waiting", "waiting for a file"),
        ("lock", "waiting", "waiting for a lock"),
        ("queue", "waiting", 'waits for thread "producer"'),
        ("pool", "waiting", "in decode, sleeping"),
        ("gil", "gil", 'thread "tokenizer" holds'),
        ("recompile", "recompilation", "guard that failed is `label == "),
        ("loader", "data_wait", "in the training process"),
        ("worker", "data_wait", "workers are at"),
    ],
)
def test_the_planted_line_is_named(planted, name, kind, words):
    finding = first_of(kind, planted / f"{name}.json")
    assert line_of(finding) == marked(PLANTED, name), finding
    assert words in finding["text"]


@pytest.mark.parametrize(
    ("name", "kind"), [("garbage", "garbage_collection"), ("descheduled", "descheduled")]
)
def test_a_cause_without_a_line_of_its_own_is_named(planted, name, kind):
    found = {each["kind"]: each["share"] for each in findings_of(planted / f"{name}.json")}
    assert found[kind] > 0.3
    assert "python_time" not in found


def test_a_slow_step_is_traced_to_the_evaluation(planted):
    finding = first_of("slow_step", planted / "evaluation.json")
    if "waiting for a CPU" in finding["text"]:
        pytest.skip("this machine is so busy that the step mostly waited for a CPU")
    assert line_of(finding) == marked(PLANTED, "evaluation"), finding
    assert "is spent in operators" in finding["text"]


def test_a_healthy_job_with_a_sleeping_thread_has_no_finding(planted):
    assert {each["kind"] for each in findings_of(planted / "healthy.json")} <= OF_THE_MACHINE


def test_python_calls_serve_in_place_of_samples(planted):
    (summary,) = cli_json("summary", planted / "calls.json", "--by", "function")
    assert summary["samples"] is None
    assert summary["rows"][0]["name"] == "<lambda>"
    assert "calling json.dumps" in first_of("python_time", planted / "calls.json")["text"]


def test_a_closure_is_not_the_optimizers_time(planted):
    (summary,) = cli_json("summary", planted / "closure.json", "--by", "phase")
    phases = {row["name"]: row["seconds"] for row in summary["rows"]}
    assert sum(phases.values()) == pytest.approx(summary["measured_seconds"], abs=1e-8)
    assert min(phases["forward"], phases["backward"], phases["optimizer"]) > 0
    assert phases["python"] > 0.25
    update = next(
        each for each in summary["operators"] if each["name"].startswith("Optimizer.step")
    )
    assert phases["optimizer"] < update["total_seconds"] - 0.25


def test_a_workers_collapsed_stacks_begin_at_its_own_work(planted):
    cli("convert", planted / "worker.json", "-o", "t.folded")
    lines = Path("t.folded").read_text().splitlines()
    loading = [line for line in lines if ";__getitem__ (" in line]
    assert loading
    assert all(re.match(r"process \d+;MainThread;_bootstrap ", line) for line in loading)


def distributed(fault):
    import os
    import time

    import torch
    import torch.distributed as dist

    def rank_metric():
        time.sleep(0.3)  # slow

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    weight = torch.nn.Parameter(torch.ones(64))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for number in range(10**6):
        weight.sum().backward()
        dist.all_reduce(weight.grad)
        optimizer.step()
        if rank == 1 and fault == "slow":
            rank_metric()
        elif rank == 1 and number == 20 and fault == "mismatch":
            dist.barrier()  # mismatch
        elif rank == 1 and number == 20:
            time.sleep(3600)  # absent


def start_ranks(spawn, fault, *flags):
    ranks = 'for r in 0 1 2; do RANK=$r WORLD_SIZE=3 "$@" & done; wait'
    spawn(SIDETRACE, "run", *flags, "--", "sh", "-c", ranks, "-", *script(distributed, fault))
    return Path("distributed.py").absolute()


def test_capture_begins_with_what_the_slow_rank_does(spawn):
    source = start_ranks(spawn, "slow")
    wait_until(lambda: sum((each["step"] or 0) > 2 for each in cli_json("ls", status=None)) == 3)
    lines = cli("capture", "--steps", 4, "-o", "out/").stdout.splitlines()
    assert re.match(r"Step: .* on rank \d\. .*%", lines[0])
    (said,) = [line for line in lines if re.match(r"\d\. The other ranks wait for rank 1", line)]
    assert f"sleeping at distributed.py:{marked(source, 'slow')[1]} in rank_metric" in said
    assert line_of(first_of("slow_rank", "out")) == marked(source, "slow")


def hang_snapshots(count):
    """A busy machine can hold any step up that long, so the planted hang may not be the first."""
    wait_until(lambda: len(list(Path("out").glob("*.hang.step21.*.json.gz"))) == count)
    return list(Path("out").glob("*.hang.step21.*.json.gz"))


HANG_FLAGS = "--on-hang", "2s", "--flight-output", "out"


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("mismatch", "collective_mismatch", "Rank 1 is in gloo:barrier number 22 of group"),
        ("absent", "hang", "Rank 1 is at distributed.py"),
    ],
)
def test_the_odd_rank_of_a_hang_is_named(spawn, fault, kind, words):
    source = start_ranks(spawn, fault, *HANG_FLAGS)
    first = findings_of(*hang_snapshots(3))[0]
    assert (first["kind"], line_of(first)) == (kind, marked(source, fault))
    assert words in first["text"]
    assert "Ranks 0, 2 are in gloo:all_reduce number 22 of group default_pg" in first["text"]


def stuck_in_loading(where):
    import queue
    import threading
    import time

    import torch

    class Shards(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            time.sleep(0.02)
            if index == 21:
                threading.Event().wait()  # stuck
            return torch.ones(4)

    def watch():
        while True:
            time.sleep(0.5)

    threading.Thread(target=watch, daemon=True).start()
    if where == "worker":
        batches = torch.utils.data.DataLoader(Shards(), batch_size=None, num_workers=2)
    else:
        ready = queue.Queue(1)
        threading.Thread(target=lambda: [ready.put(each) for each in Shards()]).start()
        batches = iter(ready.get, None)
    weight = torch.nn.Parameter(torch.ones(4))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for batch in batches:
        (weight * batch).sum().backward()
        optimizer.step()


@pytest.mark.parametrize("where", ["worker", "thread"])
def test_a_hang_is_traced_to_who_is_waited_for(spawn, where):
    spawn(SIDETRACE, "run", *HANG_FLAGS, "--", *script(stuck_in_loading, where))
    (snapshot,) = hang_snapshots(1)
    path, line = marked(Path("stuck_in_loading.py").absolute(), "stuck")
    assert line_of(findings_of(snapshot)[0]) == (path, line)
    text = cli("summary", snapshot).stdout
    assert re.search(rf"^  rank 0, {where} .*: stuck_in_loading.py:{line} in ", text, re.MULTILINE)
    assert "\nTrigger: hang. Step 21 has not ended" in text


def profiled_by_kineto():
    import json

    import torch

    def summarise():
        return json.dumps(list(range(20_000)), indent=1)

    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with torch.profiler.profile(with_stack=True) as profiler:
        for _ in range(4):
            model(torch.ones(8, 64)).sum().backward()
            optimizer.step()
            summarise()
    profiler.export_chrome_trace("kineto.json")


def test_kinetos_python_calls_name_the_function():
    run(script(profiled_by_kineto))
    assert first_of("python_time", "kineto.json")["place"]["function"] == "summarise"
    (summary,) = cli_json("summary", "kineto.json", "--by", "line", "--mine", "json/")
    assert json.dumps(summary["rows"][0]["place"]).count("json/encoder.py") == 1
