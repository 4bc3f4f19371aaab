"""Who held the memory when the job died."""

import pickle
import shutil
from pathlib import Path

import pytest

from gpu_job import kinds
from jobs import SIDETRACE, cli, cli_json, finish, run, script, wait_until
from memory_jobs import dying, line_of

pytestmark = pytest.mark.usefixtures("_addon")
PARAMETERS = 4 * (256 * 2048 + 2048)


def snapshot():
    (path,) = Path().glob("*crash*") if any(Path().glob("*crash*")) else Path().glob("*.json*")
    return cli_json("summary", path, "--by", "memory")[0]


def die(ending, status):
    cli("run", "--flight-memory", "--", *script(dying, ending), status=status)
    return snapshot()


def held(summary):
    return {kind: one["bytes_at_peak"] for kind, one in summary["memory"][0]["kinds"].items()}


def test_a_job_that_is_killed_while_it_leaks_has_that_line_first():
    summary = die("killed", -9)
    first, leak = summary["findings"][0], line_of(dying, "leak")
    assert (first["kind"], first["place"]["line"]) == ("memory_growth", leak)
    (held_text,) = (each["text"] for each in summary["findings"] if each["kind"] == "memory_held")
    assert "The last request was for 1 MB" in held_text
    assert "too little to be why" in held_text
    row = summary["rows"][0]
    assert (row["place"]["line"], row["bytes_at_peak"], row["growth_bytes_per_step"]) == (
        leak,
        30 * 10**6,
        10**6,
    )
    told = [held(summary)[kind] for kind in ("parameters", "gradients", "optimizer_state")]
    assert told == [PARAMETERS, PARAMETERS, 2 * PARAMETERS + 8]
    cli("convert", summary["trace"], "-o", "t.pickle")
    segments = pickle.loads(Path("t.pickle").read_bytes())["segments"]
    assert sum(each["total_size"] for each in segments) == summary["memory"][0]["peak_bytes"]


@pytest.mark.parametrize(("ending", "status"), [("raises", 1), ("caught", 0), ("first step", 1)])
def test_a_request_that_fails_and_what_was_held_then(ending, status):
    cli("run", "--flight-memory", "--", *script(dying, ending), status=status)
    paths = list(Path().glob("*.json*"))
    assert paths
    for summary in cli_json("summary", *paths, "--by", "memory"):
        assert summary["memory"][0]["failed_bytes"] == 2**60
        assert held(summary)["parameters"] == PARAMETERS
        row = summary["rows"][0]
        assert (row["kind"], row["module"]) == ("activations", "Größe")
        assert row["place"]["line"] == line_of(dying, "hidden")
        assert row["bytes_at_peak"] == 4 * 4000 * 2048
    (summary,) = cli_json("summary", paths[0])
    first = summary["findings"][0]
    assert (first["kind"], first["place"]["line"]) == ("out_of_memory", line_of(dying, "request"))


def test_a_queue_that_is_full_is_no_leak():
    assert all(row["growth_bytes_per_step"] == 0 for row in die("queue", -9)["rows"])


def test_a_job_with_no_memory_left_to_save_with_is_saved_from_outside():
    row = die("address space", 1)["rows"][0]
    assert row["place"]["line"] == line_of(dying, "until the limit")


def test_beyond_the_tables_limit_totals_stay_right():
    summary = die("many blocks", -9)
    assert summary["memory"][0]["peak_bytes"] == 4 * PARAMETERS + 8 + 4 * 200_000
    assert held(summary)["unlisted"] == pytest.approx(4 * (300_000 - 2**18) * 2 / 3, rel=0.01)


def test_on_memory_saves_at_a_size(spawn):
    job = spawn(SIDETRACE, "run", "--on-memory", "1400MB", "--", *script(dying, "grows"))
    job.stdin.write("\n" * 7)
    job.stdin.flush()
    wait_until(lambda: list(Path().glob("*memory*.json*")))
    finish(job)
    summary = snapshot()
    assert summary["report"]["flight"]["trigger"] == "memory"
    assert "memory_held" in kinds(summary)
    assert summary["rows"][0]["place"]["line"] == line_of(dying, "grows")


CGROUPS = {
    "1": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    "2": ("", "memory.max", "memory.current", "inactive_file"),
}


@pytest.mark.parametrize("version", CGROUPS)
def test_on_memory_goes_by_the_cgroup_without_its_cache(spawn, version):
    """The cgroup's files are made here, and mounted over the real ones in a namespace."""
    directory, limit, used, cache = CGROUPS[version]
    marker = ":memory:" if version == "1" else "0::"
    if marker not in Path("/proc/self/cgroup").read_text():
        pytest.skip(f"this machine's processes are in no cgroup of version {version}")
    if not shutil.which("unshare") or run(["unshare", "-rm", "true"], status=None).returncode:
        pytest.skip("mount namespaces cannot be made here")
    files = Path("cgroup", directory)
    files.mkdir(parents=True)
    (files / limit).write_text("1000000000\n")
    (files / "memory.stat").write_text(f"anon 1\n{cache} 300000000\n")
    (files / used).write_text("990000000\n")
    mount = 'mount --bind cgroup /sys/fs/cgroup && exec "$@"'
    command = [SIDETRACE, "run", "--on-memory", "90%", "--", *script(dying, "grows")]
    job = spawn("unshare", "-rm", "sh", "-c", mount, "sh", *command)
    job.stdin.write("\n")
    job.stdin.flush()
    job.stdout.readline()
    (files / used).write_text("1250000000\n")
    wait_until(lambda: list(Path().glob("*memory*.json*")))
    finish(job)
    summary = snapshot()
    assert summary["report"]["flight"]["message"].endswith("950 MB of 1000 MB.")
    assert "where the limit is 1 GB" in summary["findings"][0]["text"]


@pytest.mark.parametrize("level", ["90", "0%", "101%", "much"])
def test_a_level_that_makes_no_sense_is_refused(level):
    assert "such as 90%" in cli("run", "--on-memory", level, "--", "true", status=2).stderr


def later_start():
    import torch

    import sidetrace

    with sidetrace.record(memory=True, output="capture.pftrace"):
        kept = [torch.ones(1000)]
        sidetrace.start_flight(memory=True)
        kept.append(torch.ones(2000))
    kept.append(torch.ones(4000))
    sidetrace.snapshot().wait()


def test_the_recorder_takes_over_a_captures_blocks():
    run(script(later_start))
    assert [row["bytes_at_peak"] for row in snapshot()["rows"]] == [16_000, 8000, 4000]
