"""The trial of `make test-gpu`, rehearsed on the fakes, and replays of what it records."""

import gzip
import os
import random
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs import ROOT, SIDETRACE, run, script
from traces import load

sys.path.insert(0, str(ROOT / "tests/gpu"))

import recording
import trial

FROM_DEVICES = sorted(ROOT.glob("tests/gpu/recordings/*.tar"))
ON_FAKES = [scenario for scenario in trial.SCENARIOS if not scenario.needs_device]
SEARCH_PATH = os.pathsep.join(str(ROOT / "tests" / name) for name in ("python", "gpu"))


def on_the_fakes(built_fake_cuda):
    directory = built_fake_cuda["FAKE_CUDA"]
    env = {"FAKE_CUDA": directory, "PYTHONPATH": SEARCH_PATH, "TRIAL_SPIN_SECONDS": "1"}
    env |= {"TRIAL_BUSY_CAPTURES": "50"}
    return env | {"SIDETRACE_CUPTI": f"{directory}/libcupti.so.13"}


def rehearse(built_fake_cuda, directory, *arguments, env=None):
    """Returns the exit status, and each scenario's line by its title."""
    options = {"command": SIDETRACE, "device": "fake_device", "patience": 3}
    options |= {"recorder": f"{built_fake_cuda['FAKE_CUDA']}/libcupti_recorder.so"}
    options |= {"directory": directory / "jobs", "archive": directory / "fake.tar"}
    command = [sys.executable, trial.__file__, *(f"--{k}={v}" for k, v in options.items())]
    env = on_the_fakes(built_fake_cuda) | (env or {})
    result = run([*command, *arguments], status=None, env=env, timeout=480)
    return result.returncode, lines_in(result.stdout + result.stderr)


def lines_in(output):
    lines = (line for line in output.splitlines() if line.startswith(("ok ", "FAILED", "skipped")))
    found = {line[15:].partition(":")[0]: line for line in lines}
    assert found, output
    return found


@pytest.fixture(scope="module")
def rehearsal(built_fake_cuda, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trial")
    status, lines = rehearse(built_fake_cuda, directory)
    return directory, status, lines


@pytest.mark.timeout(600)
def test_every_scenario_passes_on_the_fakes(rehearsal):
    _, status, lines = rehearsal
    assert [lines[each.title] for each in ON_FAKES if not lines[each.title].startswith("ok")] == []
    assert (status, list(lines)) == (0, [scenario.title for scenario in trial.SCENARIOS])


@pytest.mark.timeout(600)
@pytest.mark.parametrize("scenario", ON_FAKES, ids=lambda scenario: scenario.title)
def test_no_check_passes_without_kernels(rehearsal, scenario):
    """The traces stay valid and complete, but their kernels become another kind of span."""
    jobs = scenario.jobs.split()
    for job in jobs:
        for path in (rehearsal[0] / "jobs" / job).rglob("*.json*"):
            copy = Path(path.relative_to(rehearsal[0] / "jobs"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    assert scenario.check(*map(Path, jobs))
    for path in Path().rglob("*.json*"):
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rb") as file:
            changed = file.read().replace(b'"kernel"', b'"other"')
        with opener(path, "wb") as file:
            file.write(changed)
    with pytest.raises(AssertionError, match=r"kernel|collectives"):
        scenario.check(*map(Path, jobs))


def test_a_hang_costs_one_scenario_and_its_log_is_kept(built_fake_cuda, tmp_path):
    env = {"FAKE_DEVICE_HANGS": "1"}
    status, lines = rehearse(
        built_fake_cuda, tmp_path, "--patience=0.2", "5", "9 torch.profiler after", env=env
    )
    assert (status, [line.split()[0] for line in lines.values()]) == (1, ["FAILED", "ok"])
    assert "did not end in 8 s" in lines["5 NCCL"]
    assert "in all_reduce" in Path("jobs/nccl/output.txt").read_text()
    assert "capture" in {e.kind for e in recording.read_log("fake.tar", "nccl.jsonl.xz")}


def test_the_archive_leaves_out_its_largest_logs_to_keep_to_its_size(monkeypatch):
    monkeypatch.setattr(recording, "MAX_ARCHIVE_SIZE", 100_000)
    sizes = {"small": 10_000, "large": 80_000, "medium": 50_000}
    logs = {name: random.Random(0).randbytes(size) for name, size in sizes.items()}
    assert recording.write_archive(Path("a.tar"), logs, "") == ["large.jsonl.xz"]
    assert recording.logs_in("a.tar") == ["small.jsonl.xz", "medium.jsonl.xz"]
    assert Path("a.tar").stat().st_size <= 100_000


def job(archive, log):
    import cupti_replay

    cupti_replay.replay(archive, log)


def expected_work(entries, names):
    """From the log alone: the work that must have a link, and all that may be in the trace."""
    is_on, has_opened, inside, outside = False, False, set(), set()
    for _, _, kind, values in entries:
        if kind in ("open", "resume", "pause", "stop"):
            is_on, has_opened = kind in ("open", "resume"), True
        elif kind == "callback" and values[2] == 0 and has_opened:
            name = names.get(tuple(values[:2]), "")
            if any(word in name for word in ("Launch", "Memcpy", "Memset")):
                (inside if is_on else outside).add(values[3])
    work = Counter(
        (recording.CATEGORIES[kind], correlation, end_ns - start_ns)
        for kind, correlation, start_ns, end_ns in recording.records_in(entries)
        if kind in recording.CATEGORIES and 0 < start_ns <= end_ns
    )
    linked = Counter({each: count for each, count in work.items() if each[1] in inside})
    return linked, Counter({each: count for each, count in work.items() if each[1] not in outside})


def check_replay(archive, log, env):
    """Returns the number of pieces of work in each capture."""
    env |= {"SIDETRACE_CUPTI": f"{env['FAKE_CUDA']}/libcupti_player.so"}
    env |= {"SIDETRACE_CLOCK": "monotonic", "SIDETRACE_GPU_WAIT": "20s"}
    assert run(script(job, str(archive), log), env=env).stderr == ""
    entries, counts = recording.read_log(archive, log), []
    for number, of_capture in enumerate(recording.captures_in(entries)):
        trace, recorded = load(f"{number}.json"), of_capture[-1].values[0]
        spans = [s for s in trace.slices() if s["cat"] in recording.CATEGORIES.values()]
        found = Counter((s["cat"], s["args"]["correlation"], 1000 * s["dur"]) for s in spans)
        linked, allowed = expected_work(of_capture, recording.function_names(entries))
        assert found - allowed == {}
        if recorded["reason"] == "taken":
            assert trace.report["sources"]["cuda"]["reason"] == "taken"
        if recorded["outcome"] == "complete":
            assert trace.report["outcome"] == "complete", (log, trace.report["message"])
            assert linked - found == {}
            assert len(spans) == recorded["work"]
            assert {each[1] for each in linked} <= {flow["id"] for flow in trace.of_phase("s")}
        counts.append(len(spans))
    return counts


@pytest.mark.timeout(600)
def test_the_fakes_recording_replays_to_the_same_traces(rehearsal, built_fake_cuda, faults):
    archive = rehearsal[0] / "fake.tar"
    counts = {
        log.removesuffix(".jsonl.xz"): check_replay(
            archive, log, on_the_fakes(built_fake_cuda) | faults
        )
        for log in recording.logs_in(archive)
    }
    assert len(counts) == 16
    assert counts["earlier_graph.detached"] == counts["earlier_graph.everything"] == [2, 2, 2]
    assert (counts["toggles_and_long_work"], counts["soak"]) == ([20, 2, 1], [1] * 50)
    assert counts["tiny_buffer"][0] > 0


@pytest.mark.timeout(1200)
def test_each_recording_of_a_device_replays(built_fake_cuda, faults):
    assert FROM_DEVICES
    for archive in FROM_DEVICES:
        total = 0
        for log in recording.logs_in(archive):
            devices = [e.values[0] for e in recording.read_log(archive, log) if e.kind == "device"]
            assert not any(name.startswith("Fake") for name in devices)
            if devices:  # else the job failed before its first capture
                total += sum(check_replay(archive, log, on_the_fakes(built_fake_cuda) | faults))
        assert total > 0


@pytest.mark.skipif("GPU_MACHINE_PYTHON" not in os.environ, reason="`make test-matrix` runs it")
@pytest.mark.timeout(900)
def test_make_test_gpu_on_a_bare_machine(built_fake_cuda, tmp_path):
    """In namespaces of its own, without a network or zlib's header."""
    hide = 'mount --bind /dev/null /usr/include/zlib.h && exec "$@"'
    bare = "unshare", "--net", "--mount", "--map-root-user", "sh", "-c", hide, "-"
    make = "make", "-C", ROOT, "test-gpu", f"PYTHON={os.environ['GPU_MACHINE_PYTHON']}"
    settings = f"GPU_BUILD={tmp_path}/gpu", "TRIAL=--device fake_device"
    env = on_the_fakes(built_fake_cuda) | {"SIDETRACE_CACHE": str(tmp_path / "cache")}
    env |= {"FAKE_DEVICE_USES_TORCH": "1"}
    output = run([*bare, *make, *settings], env=env, timeout=800).stdout
    assert len(lines_in(output)) == len(trial.SCENARIOS)
    assert "tests/gpu/zlib" in (tmp_path / "gpu/CMakeCache.txt").read_text()
    assert "operators and annotations can be recorded" in output
    staged = {path.name.partition(".")[0] for path in tmp_path.glob("gpu/site/sidetrace/*.so*")}
    assert staged >= {"libsidetrace", "libsidetrace-cuda-profiler", "_native", "_analysis"}
