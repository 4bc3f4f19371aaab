"""`summary`: its figures, on made traces and beside other tools', and its findings on real jobs."""

import csv
import io
import json
import random
import shutil
import statistics
import sys
from pathlib import Path

import pytest

from jobs import ROOT, SIDETRACE, cli, cli_json, free_port, result_of, run, script

MS = 1000
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
COPY = "Memcpy HtoD (Pinned -> Device)"


def span(name, ts, dur, cat="cpu_op", pid=100, tid=100, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def note(name, ts, dur, **more):
    return span(name, ts, dur, "user_annotation", **more)


def kernel(name, ts, dur, stream=7, device=0, **args):
    category = "gpu_memcpy" if name == COPY else "kernel"
    return span(name, ts, dur, category, device, stream, stream=stream, **args)


def steps(durations):
    starts = [sum(durations[:at]) for at in range(len(durations))]
    return [note(f"ProfilerStep#{n}", starts[n], dur) for n, dur in enumerate(durations)]


def write(path, events, rank=0):
    """In no order, as Kineto's are."""
    shuffled = random.Random(0).sample(events, len(events))
    title = {"ph": "M", "name": "process_name", "pid": 100, "tid": 0, "args": {"name": "python"}}
    Path(path).parent.mkdir(exist_ok=True)
    trace = {"distributedInfo": {"rank": rank}, "traceEvents": [title, *shuffled]}
    Path(path).write_text(json.dumps(trace))
    return path


def summary_of(events, *flags):
    (summary,) = cli_json("summary", write("t.json", events), *flags)
    return summary


def findings(*arguments):
    return [
        (finding["kind"], summary["rank"])
        for summary in cli_json("summary", *arguments)
        for finding in summary["findings"]
    ]


def table(*arguments):
    return list(csv.DictReader(io.StringIO(cli("summary", *arguments).stdout)))


def test_step_times_have_their_spread_and_a_slow_one_is_named():
    durations = [10 * MS + 100 * n for n in range(19)]
    durations.insert(6, 90 * MS)
    summary = summary_of(steps(durations))
    seconds = sorted(each / 1e6 for each in durations)
    assert summary["step_time"] == pytest.approx(
        {
            "steps": 20,
            "inferred": False,
            "median_seconds": statistics.median(seconds),
            "host_median_seconds": statistics.median(seconds),
            "mean_seconds": statistics.mean(seconds),
            "deviation_seconds": statistics.stdev(seconds),
            "shortest_seconds": seconds[0],
            "p90_seconds": seconds[17],
            "longest_seconds": 0.09,
        },
        abs=1e-9,
    )
    assert cli("summary", "t.json").stdout.startswith(
        "Step: 14.9 ms. other 100%\n1. Step 6 takes 90.0 ms, 8.2 times the median of 10.9 ms.\n"
    )


def test_without_marked_steps_the_first_optimizer_bounds_them():
    updates = [note("Optimizer.step#SGD.step", ts, 10) for ts in (0, 100, 300)]
    updates += [note("Optimizer.step#Adam.step", ts, 10) for ts in (20, 120, 320)]
    summary = summary_of(updates)
    assert [step["seconds"] for step in summary["steps"]] == [100e-6, 200e-6]
    assert summary["step_time"]["inferred"]


OPERATORS = [
    span("outer", 0, 100),
    span("aten::mm", 10, 50, **{"Input Dims": [[8, 8], [8, 8]]}),
    span("aten::mm", 60, 30, **{"Input Dims": [[2, 2], [2, 2]]}),
    *(span("aten::add", 200 + 10 * n, 1) for n in range(3)),
    span("aten::addmm", 300, 45),
]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "mm addmm outer add"),
        ("--sort total", "outer mm addmm add"),
        ("--sort calls", "add mm addmm outer"),
        ("--sort mean", "outer addmm mm add"),
        ("--sort name --top 3", "add addmm mm"),
        ("--filter ADD", "addmm add"),
        ("--filter add --filter out --exclude mm", "outer add"),
        ("--exclude aten", "outer"),
    ],
)
def test_operators_are_sorted_and_filtered(flags, expected):
    listed = summary_of(OPERATORS, *flags.split())["operators"]
    assert [each["name"].removeprefix("aten::") for each in listed] == expected.split()


def test_operators_are_grouped_by_shape():
    listed = summary_of(OPERATORS, "--by-shape", "--filter", "::mm")["operators"]
    assert [(json.loads(each["shapes"]), each["self_seconds"]) for each in listed] == [
        ([[8, 8], [8, 8]], 50e-6),
        ([[2, 2], [2, 2]], 30e-6),
    ]


def test_each_moment_of_each_gpu_counts_once():
    work = [
        kernel("gemm", 0, 30),
        kernel("gemm", 20, 20, stream=8),
        kernel(ALL_REDUCE, 30, 40, stream=9),
        kernel(COPY, 65, 15),
        kernel("relu", 95, 5),
        kernel("gemm", 10, 10, device=1),
    ]
    summary = summary_of(work)
    parts = {"compute": 55, "communication": 30, "memory": 10, "idle": 15}
    expected = {
        f"{name}_seconds": us / 1e6 for name, us in (parts | {"total": 110, "overlap": 10}).items()
    }
    assert summary["gpu"] == expected | {"devices": 2, "overlap_share": 0.25}
    assert [(k["category"], k["calls"], k["total_seconds"]) for k in summary["kernels"]] == [
        ("compute", 3, 60e-6),
        ("communication", 1, 40e-6),
        ("memory", 1, 15e-6),
        ("compute", 1, 5e-6),
    ]
    assert findings("t.json") == [("exposed_communication", 0)]


@pytest.mark.parametrize(
    ("waits", "work", "expected"),
    [
        ([40, 40, 40, 40], [], ["data_wait"]),
        ([90, 0, 90, 0], [], ["data_wait"]),
        ([95, 1, 1, 1], [], []),
        ([40, 40, 40, 40], [kernel("gemm", 0, 400 * MS)], []),
        (
            [0],
            [kernel("gemm", 0, MS), kernel(COPY, 3 * MS, 50 * MS)],
            ["gpu_idle", "memory_copies"],
        ),
    ],
    ids=["steady", "in bursts", "an epoch's start", "hidden by the GPU", "idle GPU"],
)
def test_waiting_is_a_finding_only_where_it_costs(waits, work, expected):
    loads = [note(LOADER, 100 * MS * n, wait * MS) for n, wait in enumerate(waits)]
    summary = summary_of(steps([100 * MS] * 4) + loads + work)
    assert summary["data_wait_seconds"] == pytest.approx(sum(waits) / 1000)
    assert [finding["kind"] for finding in summary["findings"]] == expected


def write_ranks(delay_ms, count=4):
    """Steps of 100 ms that end in an all-reduce. Each rank's clock is wrong by a second more."""
    for rank in range(count):
        events = steps([100 * MS] * 4)
        for step in range(4):
            ready = (50 + delay_ms(rank, step)) * MS
            events.append(kernel("gemm", step * 100 * MS, ready))
            events.append(kernel(ALL_REDUCE, step * 100 * MS + ready, 100 * MS - ready, stream=9))
        skewed = [event | {"ts": event["ts"] + rank * 10**6} for event in events]
        write(f"job/{count - rank}.json", skewed, rank)


@pytest.mark.parametrize(
    ("delay_ms", "slow"),
    [
        (lambda rank, _: 30 * (rank == 2), [2]),
        (lambda rank, _: 30 * (rank in (0, 3)), [0, 3]),
        (lambda rank, step: 30 * (rank == step), []),
        (lambda rank, step: 45 * (rank == step == 1), []),
        (lambda rank, _: rank, []),
    ],
    ids=["one", "two", "in turn", "once", "slightly"],
)
def test_a_rank_is_named_if_it_is_late_step_after_step(delay_ms, slow):
    write_ranks(delay_ms)
    assert [rank for kind, rank in findings("job") if kind == "slow_rank"] == slow


@pytest.mark.parametrize("stalled_step", [2, 1], ids=["before a collective", "after one"])
def test_one_slow_step_is_traced_to_its_rank(stalled_step):
    for rank in range(3):
        durations = [20 * MS] * 5
        durations[stalled_step if rank == 1 else 2] += (201 if rank == 1 else 200) * MS
        marks = steps(durations)
        waits = [(205 if n == 2 and rank != 1 else 5) * MS for n in range(5)]
        reductions = [note("gloo:all_reduce", m["ts"], waits[n]) for n, m in enumerate(marks)]
        write(f"job/{rank}.json", marks + reductions, rank)
    assert findings("job") == [("slow_step", 1)]
    assert "The delay came from rank 1." in cli("summary", "job").stdout


def test_ranks_have_a_row_each_and_their_kernels_are_added_up():
    write_ranks(lambda rank, _: 30 * (rank == 2))
    rows = table("job", "--csv=ranks")
    assert [(r["rank"], float(r["waited_seconds"]), float(r["late_seconds"])) for r in rows] == [
        ("0", 0.03, 0),
        ("1", 0.03, 0),
        ("2", 0, 0.03),
        ("3", 0.03, 0),
    ]
    text = cli("summary", "job").stdout
    assert "wait for rank 2: it reaches the collectives 30.0 ms after them, 30% of a step" in text
    assert "920 ms" in text
    assert "320 ms" in cli("summary", "job", "--rank", "2").stdout
    assert findings("job", "--rank", "2") == [("slow_rank", 2)]
    assert "no trace is of rank 4" in cli("summary", "job", "--rank", "4", status=1).stderr


def test_two_traces_of_one_rank_are_not_compared():
    write_ranks(lambda rank, _: 30 * (rank == 2))
    shutil.copy("job/1.json", "job/again.json")
    result = cli("summary", "job")
    assert "the ranks are not compared" in result.stderr
    assert "wait for rank" not in result.stdout


def test_a_directory_stands_for_its_traces_and_a_bad_one_does_not_hide_the_rest():
    for name in ("10.json", "9.json", ".hidden.json", "notes.txt", "t.json.partial.sidetrace"):
        write(f"logs/{name}", OPERATORS)
    Path("logs/empty.json").mkdir()
    assert [each["trace"] for each in cli_json("summary", "logs/")] == [
        "logs/9.json",
        "logs/10.json",
    ]
    Path("logs/bad.json").write_text("bad")
    result = cli("summary", "logs", "logs/empty.json", "--json", status=1)
    assert len(result.stdout.splitlines()) == 2
    assert "logs/bad.json" in result.stderr
    assert "logs/empty.json holds no" in result.stderr


def test_a_trace_cut_short_gives_what_it_has_with_a_warning():
    Path("t.json").write_text(json.dumps({"traceEvents": OPERATORS})[:-30])
    result = cli("summary", "t.json")
    assert "aten::mm" in result.stdout
    assert result.stderr.startswith("sidetrace: t.json: ")


@pytest.mark.parametrize("flags", ["--sort size", "--csv=all", "--csv --json", "--rank x"])
def test_bad_options_are_refused(flags):
    result = cli("summary", write("t.json", OPERATORS), *flags.split(), status=2)
    assert flags[:5] in result.stderr


def test_names_stay_text_in_a_spreadsheet_and_on_a_terminal():
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2": "'-2",
        "+3": "'+3",
        "\t=4": "\\x09=4",
        'a,"b"\n=5': 'a,"b"\\x0a=5',
        "\x1b[2J" + "\u20ac" * 50: "\\x1b[2J" + "\u20ac" * 50,
    }
    write("=t.json", [make(name, 0, 1) for name in cells for make in (span, kernel)])
    rows = table("=t.json", "--csv")
    assert sorted(row["name"] for row in rows) == sorted(2 * list(cells.values()))
    assert {row["trace"] for row in rows} == {"'=t.json"}
    text = cli("summary", "=t.json").stdout
    assert text.replace("\n", "").isprintable()
    assert "\u20ac...\n" in text


def test_every_table_has_the_figures_of_the_json():
    work = [note(LOADER, 0, 40 * MS), kernel("gemm", 0, 5), kernel("gemm", 90, 5)]
    summary = summary_of(OPERATORS + steps([100 * MS]) + work)
    for name, key in [
        ("operators", "self_seconds"),
        ("kernels", "total_seconds"),
        ("steps", "data_wait_seconds"),
        ("findings", "seconds"),
    ]:
        rows = table("t.json", f"--csv={name}")
        assert [float(row[key]) for row in rows] == [each[key] for each in summary[name]] != []


def peak_memory(*command):
    import resource
    import subprocess

    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def test_memory_is_tens_of_bytes_for_each_event():
    count = 500_000
    line = json.dumps(span("aten::add", "%d", 5)).replace('"%d"', "%d")
    events = ",".join(line % (at * 7919 % count * 10) for at in range(count))
    Path("t.json").write_text(f"[{events}]")
    assert result_of(peak_memory, SIDETRACE, "summary", "t.json") < 100 * count


def check_against_holistic_trace_analysis(directory, monkeypatch):
    from hta.trace_analysis import TraceAnalysis

    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    theirs = TraceAnalysis(trace_dir=directory, include_last_profiler_step=True)
    times = theirs.get_temporal_breakdown(visualize=False).set_index("rank")
    kernels = theirs.get_gpu_kernel_breakdown(visualize=False, num_kernels=10_000)[1]
    for ours in cli_json("summary", directory):
        rank = ours["rank"]
        gpu = {key.removesuffix("_seconds"): 1e6 * value for key, value in ours["gpu"].items()}
        edges = gpu["total"] - times.loc[rank, "kernel_time(us)"]  # before the first work, or after
        assert abs(edges) < 0.06 * gpu["total"]
        assert [gpu["compute"], gpu["idle"] - edges] == pytest.approx(
            [times.loc[rank, f"{key}_time(us)"] for key in ("compute", "idle")], rel=0.01
        )
        assert gpu["communication"] + gpu["memory"] == pytest.approx(
            times.loc[rank, "non_compute_time(us)"], rel=0.01
        )
        if gpu["communication"]:
            overlaps = theirs.get_comm_comp_overlap(visualize=False).set_index("rank")
            assert 100 * ours["gpu"]["overlap_share"] == pytest.approx(
                overlaps.loc[rank, "comp_comm_overlap_pctg"], rel=0.01
            )
        totals = kernels[kernels["rank"] == rank].set_index("name")["sum (us)"].to_dict()
        for wait in ("Stream Sync", "Stream Wait Event"):
            totals.pop(wait, None)
        assert {k["name"]: 1e6 * k["total_seconds"] for k in ours["kernels"]} == pytest.approx(
            totals, rel=0.01
        )


@pytest.mark.peers
def test_gpu_figures_agree_with_holistic_trace_analysis(monkeypatch):
    chance = random.Random(1)
    streams = {7: ["gemm", "relu", COPY], 8: ["softmax"], 9: [ALL_REDUCE]}
    for rank in range(2):
        events = steps([100 * MS] * 2)
        for stream, names in streams.items():
            now = 100
            while now < 190 * MS:
                duration, link = chance.randrange(5, 900), {"correlation": len(events)}
                events.append(span("cudaLaunchKernel", now - 20, 5, "cuda_runtime", **link))
                events.append(kernel(chance.choice(names), now, duration, stream, **link))
                now += duration + chance.randrange(2000)
        write(f"job/{rank}.json", events, rank)
    check_against_holistic_trace_analysis("job", monkeypatch)


@pytest.mark.peers
@pytest.mark.parametrize(
    "name", ["two-ranks/*", "a100-nccl.*", "mi250.*", "alexnet-sync.*", "schema-2022.*"]
)
def test_real_gpu_traces_agree_with_holistic_trace_analysis(name, monkeypatch):
    paths = list((ROOT.parent / "shared/traces").glob(name))
    if not paths:
        pytest.skip(f"this needs traces from real GPUs, ../shared/traces/{name}")
    Path("job").mkdir()
    for path in paths:
        shutil.copy(path, "job")
    check_against_holistic_trace_analysis("job", monkeypatch)


def training():
    """One rank of a job that is healthy, then has a slow rank, and then a slow DataLoader."""
    import json
    import os
    import time

    import torch

    import sidetrace

    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    layers = torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(steps, pause=0, loading=0):
        def collate(samples):
            if loading:
                time.sleep(loading)
            return torch.stack(samples)

        for batch in torch.utils.data.DataLoader(torch.ones(4 * steps, 64), 4, collate_fn=collate):
            loss = model(batch).sum()
            if pause and rank == 2:
                time.sleep(pause)
            loss.backward()
            optimizer.step()

    train(3)
    phases = {"healthy": {}, "slow_rank": {"pause": 0.15}, "slow_loader": {"loading": 0.15}}
    for name, fault in phases.items():
        with sidetrace.record(output=f"{name}/{rank}.json.gz") as capture:
            torch.distributed.barrier()
            train(10, **fault)
        assert capture.wait().outcome == "complete"

    with torch.profiler.profile() as profiler:
        train(10, pause=0.15)
    os.makedirs("kineto", exist_ok=True)
    profiler.export_chrome_trace(f"kineto/{rank}.json")
    with open(f"averages{rank}.json", "w") as file:
        json.dump({row.key: row.self_cpu_time_total for row in profiler.key_averages()}, file)
    torch.distributed.barrier()
    os._exit(0)  # gloo's threads can abort a process while it shuts down


@pytest.fixture(scope="module")
def trained(tmp_path_factory, _addon):
    directory = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.delenv("SIDETRACE_PARENT", raising=False)
        flags = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            "4",
            "--master-addr",
            "127.0.0.1",
        ]
        command = [sys.executable, *flags, "--master-port", free_port(), *script(training)[1:]]
        run(command, env={"SIDETRACE_DIR": str(tmp_path_factory.mktemp("d"))})
    return directory


@pytest.mark.parametrize(
    ("phase", "slow_ranks", "starves"),
    [
        ("healthy", [], False),
        ("slow_rank", [2], False),
        ("kineto", [2], False),
        ("slow_loader", [], True),
    ],
)
def test_findings_name_what_was_planted_in_a_real_job(trained, phase, slow_ranks, starves):
    summaries = cli_json("summary", trained / phase)
    assert [each["among_ranks"]["steps"] >= 8 for each in summaries] == [True] * 4
    assert all(each["data_wait_seconds"] > 0 for each in summaries)
    found = findings(trained / phase)
    assert [rank for kind, rank in found if kind == "slow_rank"] == slow_ranks
    assert ("data_wait" in dict(found)) == starves


def test_self_times_agree_with_key_averages(trained):
    (summary,) = cli_json("summary", trained / "kineto/0.json")
    ours = {each["name"]: 1e6 * each["self_seconds"] for each in summary["operators"]}
    theirs = json.loads((trained / "averages0.json").read_text())
    # PyTorch gives no self time to a span that ends on another thread.
    assert ours.pop("gloo:all_reduce") > theirs.pop("gloo:all_reduce") == 0
    assert len(ours) > 20
    assert ours == pytest.approx(theirs, rel=0.001, abs=0.1)
