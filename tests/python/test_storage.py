"""The disk fills, fails, vanishes or stalls."""

import os
import shutil
import time
from pathlib import Path

import pytest

from jobs import (
    SIDETRACE,
    cli_json,
    finish,
    obedient_job,
    report_from,
    run,
    script,
    status_of,
    tell,
    wait_for_events,
    wait_until,
)
from traces import load, verdict

OUTPUT = "storage/t.json"
JOURNAL = "storage/t.json.partial.sidetrace"
BEGIN = f"begin(output='{OUTPUT}')"
END = "capture.stop(); result = capture.wait()"
LIMIT = "import resource as r; r.setrlimit(r.RLIMIT_{0}, ({1}, r.getrlimit(r.RLIMIT_{0})[1]))"


@pytest.fixture(autouse=True)
def _older_trace(_own_directories):
    Path("storage").mkdir()
    Path(OUTPUT).write_text("older")


def check_job_goes_on(job):
    tell(job, "begin(output='next.json'); work(1)")
    assert tell(job, END)["outcome"] == "complete"
    finish(job)


def check_kept_journal(report, cause, directory=Path()):
    assert verdict(report) == ("failed", "write", "io")
    assert cause in report["message"]
    assert JOURNAL in report["message"]
    assert (directory / OUTPUT).read_text() == "older"
    assert sorted(os.listdir(directory / "storage")) == ["t.json", "t.json.partial.sidetrace"]
    cli_json("convert", directory / JOURNAL, "-o", "saved.json")
    return load("saved.json")


@pytest.mark.parametrize(("steps", "is_whole"), [(200, True), (20_000, False)])
def test_a_full_disk(spawn, steps, is_whole):
    private = ["unshare", "--map-root-user", "--mount"]
    if run([*private, "true"], status=None).returncode != 0:
        pytest.skip("this user may not make a mount namespace for a small file system")
    mount = f'mount -t tmpfs -o size=128k tmpfs storage && printf older >{OUTPUT} && exec "$@"'
    job = spawn(*private, "sh", "-c", mount, "sh", *script(obedient_job))
    report = tell(job, f"{BEGIN}; work({steps}); {END}")
    tell(job, "import shutil; shutil.copytree('storage', 'copy/storage')")
    saved = check_kept_journal(report, "No space left on device", Path("copy"))
    assert (len(saved.spans("work")) == 10 * steps) == is_whole
    assert saved.spans("work")
    check_job_goes_on(job)


def test_a_quota(launch, faults):
    job = launch(obedient_job, env=faults)
    tell(job, f"{BEGIN}; work(3)")
    wait_for_events(job, 30)
    Path("over-quota").touch()
    report = tell(job, f"work(3); {END}")
    assert len(check_kept_journal(report, "Disk quota exceeded").spans("work")) == 30
    refused = tell(job, f"{BEGIN}; {END}")
    assert (refused["outcome"], refused["reason"]) == ("rejected", "io")
    check_job_goes_on(job)


def test_a_file_size_limit_raises_no_signal(launch):
    job = launch(obedient_job)
    tell(job, "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)")
    tell(job, LIMIT.format("FSIZE", 50_000))
    report = tell(job, f"{BEGIN}; work(5000); {END}")
    assert check_kept_journal(report, "File too large").spans("work")
    check_job_goes_on(job)


def test_the_command_rescues_what_a_job_could_not_write(launch, client):
    job = launch(obedient_job)
    tell(job, LIMIT.format("FSIZE", 50_000))
    waiting = client("--until-stopped", "-o", OUTPUT)
    wait_until(lambda: status_of(job)["stage"] == "collect")
    tell(job, "work(5000)")
    report = report_from(waiting, 3)
    assert verdict(report) == ("truncated", "collect", "io")
    assert "File too large" in report["message"]
    assert report["dropped"] > 0 < len(load(OUTPUT).spans("work")) == report["events"]


def test_the_commands_own_disk_fails(job):
    limited = ["sh", "-c", 'ulimit -f 1 && exec "$@"', "sh", SIDETRACE]
    errors = run([*limited, "capture", "-o", OUTPUT], status=1).stderr
    assert "File too large" in errors
    assert check_kept_journal(status_of(job)["capture"], "File too large").steps()


def test_the_directory_is_removed(launch):
    job = launch(obedient_job)
    tell(job, f"{BEGIN}; work(3)")
    shutil.rmtree("storage")
    report = tell(job, END)
    assert verdict(report) == ("failed", "write", "io")
    assert "No such file or directory" in report["message"]
    check_job_goes_on(job)


def test_descriptors_run_out(launch):
    job = launch(obedient_job)
    tell(job, LIMIT.format("NOFILE", 64))
    tell(job, f"{BEGIN}; work(3); import contextlib; held = []")
    tell(job, "exec('with contextlib.suppress(OSError):\\n while True: held.append(os.dup(0))')")
    report = tell(job, END)
    assert report["outcome"] == "failed"
    assert "Too many open files" in report["message"]
    tell(job, "held.append(os.dup(0))")  # the journal's
    assert status_of(job)["stage"] == "idle"
    (refused,) = cli_json("capture", "-o", "refused.json", status=4)
    assert (refused["reason"], "Too many open files" in refused["message"]) == ("resources", True)
    assert Path(OUTPUT).read_text() == "older"
    cli_json("convert", JOURNAL, "-o", "saved.json")
    assert len(load("saved.json").spans("work")) == 30
    tell(job, "list(map(os.close, held))")
    check_job_goes_on(job)


def test_stalled_storage_stalls_nothing_else(launch, faults):
    job = launch(obedient_job, env=faults)
    before = tell(job, f"{BEGIN}; work(3); result = memory()")
    wait_for_events(job, 30)
    Path("stalled").touch()
    until = time.monotonic() + float(os.environ.get("STALL_SECONDS", 0))
    while status_of(job)["stage"] != "write" or time.monotonic() < until:
        tell(job, "work(10_000)")
    assert tell(job, "capture.stop(); result = memory()") - before < 64 * 2**20
    other = tell(job, f"stalled = capture; begin(output='other.json'); work(1); {END}")
    assert other["outcome"] == "complete"
    assert tell(job, "result = stalled.report")["outcome"] is None
    Path("stalled").unlink()
    report = tell(job, "stalled.cancel(); result = stalled.wait()")
    assert (report["outcome"], Path(OUTPUT).read_text()) == ("cancelled", "older")


def test_a_capture_outlasts_a_stall_and_says_what_it_lost(launch, faults):
    job = launch(obedient_job, env=faults)
    Path("stalled").touch()
    tell(job, f"begin(output='{OUTPUT}', buffer_size='1MB'); work(10_000)")
    Path("stalled").unlink()
    report = tell(job, END)
    assert verdict(report) == ("truncated", "collect", "buffer_full")
    assert len(load(OUTPUT).spans("work")) == report["events"] > 15_000


def test_exit_gives_up_on_stalled_storage_and_names_the_journal(launch, faults):
    job = launch(obedient_job, env=faults)
    tell(job, f"{BEGIN}; work(3)")
    wait_for_events(job, 30)
    Path("stalled").touch()
    job.stdin.write("sys.exit(5)\n")
    assert f"sidetrace convert {Path(JOURNAL).absolute()}" in finish(job, 5)[1]
    cli_json("convert", JOURNAL, "-o", "saved.json")
    assert len(load("saved.json").spans("work")) == 30
