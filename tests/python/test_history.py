"""`sidetrace run --history`, and what reads it."""

import json
import os
import shlex
import shutil
import signal
import struct
import sys
import zlib
from pathlib import Path

import pytest

import browser
import jobs
import sidetrace
from jobs import SIDETRACE, cli, cli_json, finish, script, tell, wait_until
from test_metrics import scrape_when

SAMPLE = jobs.ROOT / "tests/histories/v1"
HOSTILE = "</script><img src=x onerror=alert(1)>\x1b[2J\"'"


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generator")
    build = [sys.executable, "-c", "import history; history.build_generator()"]
    jobs.run(build, cwd=directory, env={"PYTHONPATH": str(jobs.ROOT / "bench")})
    return directory / "history_steps"


@pytest.fixture
def generate(generator):
    def write(steps, slow_step=10**9, slow_rank=0, ranks=1, host="node", directory="h"):
        Path(directory).mkdir(exist_ok=True)
        jobs.run([generator, directory, host, ranks, steps, slow_step, slow_rank])
        return sorted(Path(directory).iterdir())

    return write


@pytest.fixture
def start(spawn):
    def start_job(*options, rank=0, directory="h"):
        words = ["run", "--history", directory, *options, "--", *script(jobs.obedient_job)]
        return spawn(SIDETRACE, *words, env={"RANK": str(rank), "WORLD_SIZE": "4"})

    return start_job


def summary(directory="h", *options):
    return cli_json("summary", directory, *options)[0]


def last_steps(directory="h"):
    found = cli_json("summary", directory, status=None)
    return [rank["last_step"] for rank in found[0]["ranks"]] if found else []


def step_through(job, first, last):
    """A step is over when the next begins."""
    tell(job, f"for number in range({first}, {last + 2}): sidetrace.step(number)")


def test_it_is_read_while_written_survives_a_kill_and_goes_on_after_a_restart(start):
    job = start()
    step_through(job, 1, 50)
    wait_until(lambda: last_steps() == [50])
    assert summary()["warnings"] == []
    step_through(job, 52, 60)
    job.kill()
    finish(job, -signal.SIGKILL)  # the monitor holds its standard error to the end
    assert last_steps() == [60]

    job = start()
    step_through(job, 41, 100)
    wait_until(lambda: last_steps() == [100])
    os.killpg(job.pid, signal.SIGKILL)  # the monitor too
    finish(job, -signal.SIGKILL)
    history = sidetrace.load("h")
    rows = history.steps.rows()
    assert [row["first_step"] for row in rows] == [*range(1, 61), *range(41, 101)]
    assert [row["first_step"] for row in rows if row["starts"]] == [1, 41]
    assert history.ranks[0]["restarts"] == 1
    assert history.ranks[0]["resident_bytes"] > 1e6
    assert len(os.listdir("h")) == 1


def test_jobs_share_a_directory_even_with_one_rank(start):
    started = [start(rank=rank) for rank in (0, 1, 1)]
    for job in started:
        step_through(job, 1, 20)
    wait_until(lambda: len(os.listdir("h")) == 3)
    for job in started:
        finish(job)
    assert [(rank["rank"], rank["steps"]) for rank in summary()["ranks"]] == [(0, 20), (1, 40)]
    assert [rank["rank"] for rank in summary("h", "--rank", 1)["ranks"]] == [1]
    assert "no step of rank 7" in cli("summary", "h", "--rank", 7, status=1).stderr


def test_a_removed_directory_ends_it_with_one_line_and_a_metric(start):
    port = jobs.free_port()
    job = start("--metrics", f"127.0.0.1:{port}")
    job.port = port
    step_through(job, 1, 10)
    wait_until(lambda: last_steps() == [10])
    scrape_when(job, "history_failed", 0)
    shutil.rmtree("h")
    step_through(job, 12, 20)
    assert "was removed" in job.stderr.readline()
    scrape_when(job, "history_failed", 1)
    step_through(job, 22, 30)
    assert finish(job)[1] == ""
    assert not Path("h").exists()


def test_a_full_disk_ends_it_with_one_line_and_leaves_it_readable(spawn):
    """The limit on a file's size is the monitor's alone."""
    limited = ["sh", "-c", 'ulimit -S -f "$0" && exec "$@"']
    words = [SIDETRACE, "run", "--history", "h", "--", *limited, "unlimited"]
    job = spawn(*limited, 8, *words, *script(jobs.obedient_job))
    step_through(job, 1, 10)
    wait_until(lambda: last_steps() == [10])
    step_through(job, 12, 3000)
    assert "the job goes on: File too large" in job.stderr.readline()
    step_through(job, 3002, 3010)
    assert finish(job)[1] == ""
    assert summary()["warnings"] == []
    assert 10 <= last_steps()[0] < 3000


@pytest.mark.parametrize("directory", ["file", "file/h", ""])
def test_a_directory_that_cannot_be_made_is_refused(directory):
    Path("file").touch()
    result = cli("run", "--history", directory, "--", "touch", "ran", status=2)
    assert "--history: cannot make the directory" in result.stderr
    assert not Path("ran").exists()


def job_that_begins_to_collect():
    import gc
    import json
    import sys
    import time

    import sidetrace

    kept = [[] for _ in range(100_000)]
    number = 0
    for line in sys.stdin:
        steps, collects = json.loads(line)
        for _ in range(steps):
            number += 1
            sidetrace.step(number)
            time.sleep(0.001)
            if collects:
                gc.collect()
        print(number, flush=True)
    del kept


def test_a_real_slowdown_is_found_with_its_cause_and_captures(spawn):
    options = ["--history", "h", "--capture-every", "300ms", "--capture-output", f"{HOSTILE}/"]
    command = script(job_that_begins_to_collect)
    job = spawn(SIDETRACE, "run", *options, "--", *command, env={"RANK": "0"})

    def run_until_captured(collects, first):
        def is_captured():
            steps.append(tell(job, json.dumps([25, collects])))
            found = cli_json("summary", "h", status=None)
            return found and any(each["first_step"] > first for each in found[0]["captures"])

        steps = [tell(job, json.dumps([200, collects]))]
        wait_until(is_captured)
        return steps[-1]

    last_fast = run_until_captured(False, 0)
    run_until_captured(True, last_fast)
    finish(job)
    [change] = [each for each in summary()["changes"] if abs(each["step"] - last_fast) <= 5]
    assert (change["part"], change["ranks"]) == ("gc", [0])
    steps = {each["path"]: each["first_step"] for each in summary()["captures"]}
    before, after = change["before"]["capture"], change["after"]["capture"]
    assert steps[before] < change["step"] <= steps[after]
    assert shlex.split(change["advice"].split(": ", 1)[1]) == ["sidetrace", "diff", before, after]
    assert "\x1b" not in cli("summary", "h").stdout
    cli("diff", before, after)
    os.unlink(before)
    assert before not in [each["path"] for each in summary()["captures"]]


def test_the_snapshot_of_a_crash_is_listed(start):
    job = start("--flight")
    step_through(job, 1, 20)
    wait_until(lambda: last_steps() == [20])
    job.kill()
    finish(job, -signal.SIGKILL)
    [capture] = summary()["captures"]
    assert Path(capture["path"]).exists()
    assert capture["trigger"]
    assert len(os.listdir("h")) == 1


def test_a_change_at_a_restart_is_called_that(start):
    for first, seconds in [(1, 0), (201, 0.005)]:
        job = start()
        tell(
            job, f"for n in range({first}, {first + 201}): sidetrace.step(n); time.sleep({seconds})"
        )
        finish(job)
    [change] = [each for each in summary()["changes"] if each["at_restart"]]
    assert change["step"] == 201


def test_a_planted_change_is_found_at_its_step_and_rank(generate):
    generate(5000, slow_step=3217, slow_rank=2, ranks=4)
    [change] = summary()["changes"]
    assert (change["step"], change["within_steps"]) == (3217, 0)
    assert (change["ranks"], change["part"]) == ([2], "data")
    grown = change["after"]["data_seconds"] - change["before"]["data_seconds"]
    assert grown == pytest.approx(0.02, rel=0.05)
    text = cli("summary", "h").stdout
    assert "20% slower at step 3217" in text
    assert "On rank 2, the wait for data" in text
    assert "3 other ranks waited longer in collectives" in text
    history = sidetrace.load("h")
    assert (history.changes, repr(history)) == ([change], text.rstrip())


def test_old_steps_are_thinned_and_none_is_lost(generate):
    [file] = generate(400_000, slow_step=100_003)
    assert file.stat().st_size < 3e6
    [change] = summary()["changes"]
    assert abs(change["step"] - 100_003) <= change["within_steps"] <= 32
    steps = pytest.importorskip("pyarrow").table(sidetrace.load("h").steps).to_pydict()
    assert sum(steps["steps"]) == 400_000
    assert steps["first_step"][1:] == [last + 1 for last in steps["last_step"][:-1]]
    assert set(steps["steps"][-16384:]) == {1}
    assert len(steps["steps"]) <= 65536


def test_neither_checkpoints_nor_thinning_are_changes(generate):
    generate(200_000)
    assert summary()["changes"] == []


def test_a_cut_file_is_read_up_to_the_cut_and_continued(generate):
    [file] = generate(1000)
    file.write_bytes(file.read_bytes()[:-7])
    assert "is cut short" in cli("summary", "h").stderr
    assert summary()["ranks"][0]["steps"] == 990
    assert generate(100) == [file]
    assert (summary()["ranks"][0]["steps"], summary()["warnings"]) == (1090, [])


@pytest.mark.parametrize("place", [0, 20, 36, 5000])
def test_a_damaged_file_gives_the_rest_and_is_left_alone(generate, place):
    [file] = generate(1000)
    damaged = bytearray(file.read_bytes())
    damaged[place : place + 4] = b"\xff" * 4
    file.write_bytes(damaged)
    with pytest.warns(UserWarning, match="is damaged"):
        assert sidetrace.load("h").ranks[0]["steps"] >= 980
    assert len(generate(100)) == 2
    assert file.read_bytes() == damaged


def test_other_files_are_left_alone(generate):
    Path("h").mkdir()
    Path("notes").write_text("mine")
    Path("h/rank0.node.0.history").write_text("mine")
    Path("h/rank0.node.1.history").symlink_to("../notes")
    os.mkfifo("h/rank0.node.2.history")
    generate(70_000)
    assert Path("notes").read_text() == Path("h/rank0.node.0.history").read_text() == "mine"
    assert (summary()["ranks"][0]["steps"], len(summary()["warnings"])) == (70_000, 3)


def block(kind, payload):
    header = struct.pack("<III", kind, len(payload), zlib.crc32(payload))
    return header + struct.pack("<I", zlib.crc32(header)) + payload


def test_version_1_is_read_and_a_later_one_is_refused():
    [change] = summary(SAMPLE)["changes"]
    assert (change["step"], change["ranks"], change["part"]) == (130, [1], "data")
    assert [(rank["host"], rank["steps"]) for rank in summary(SAMPLE)["ranks"]] == [
        ("node", 250)
    ] * 2
    shutil.copytree(SAMPLE, "h")
    for file in Path("h").iterdir():
        file.write_bytes(file.read_bytes() + block(0x80000063, b"of a later release"))
    assert summary()["warnings"] == []
    for file in Path("h").iterdir():
        file.write_bytes(file.read_bytes()[:12] + b"\2" + file.read_bytes()[13:])
    assert "later release" in cli("summary", "h", status=1).stderr
    with pytest.raises(OSError, match="later release"):
        sidetrace.load("h")


@pytest.mark.parametrize("words", [["--by", "line"], ["--csv"], ["t.json"], [SAMPLE]])
def test_options_for_traces_are_refused(words):
    assert "history" in cli("summary", SAMPLE, *words, status=2).stderr


def test_the_page_plots_the_run_links_captures_and_keeps_names_as_text(generate, tmp_path):
    directory = HOSTILE.replace("/", "")
    files = generate(3000, slow_step=1500, slow_rank=1, ranks=2, host=HOSTILE, directory=directory)
    captures = [tmp_path / f"{name}#{directory}" for name in ("before", "after")]
    for path, seconds in zip(captures, (1767225600 + 100, 1767225600 + 300), strict=True):
        path.touch()
        time = bytes(seconds * 10**9 >> 7 * at & 0x7F | (at < 8) << 7 for at in range(9))
        name = bytes(path)
        fields = b"\x08" + time + b"\x2a" + bytes([len(name) & 0x7F | 0x80, len(name) >> 7]) + name
        files[1].write_bytes(files[1].read_bytes() + block(3, fields))
    assert summary(directory)["ranks"][0]["host"] == HOSTILE
    assert "\x1b" not in cli("summary", directory).stdout
    cli("report", directory, "-o", "page.html")
    with browser.started(tmp_path / "profile") as page:
        page.open((tmp_path / "page.html").as_uri())
        [finding] = page.texts("#findings li")
        assert "at step 1500" in finding
        assert page.texts("#findings a") == list(map(str, captures))
        links = page.value("[...document.links].map(a => decodeURIComponent(a.pathname))")
        assert links == list(map(str, captures))
        assert HOSTILE in page.texts("#ranks td")
        assert page.value("document.images.length") == 0
        page.click("#run button", "Data wait")
        assert "Rank 1, steps 2" in page.tip_at("#run canvas", 0.9, 30)
        assert page.errors() == []
