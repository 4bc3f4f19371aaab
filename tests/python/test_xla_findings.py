"""What the summary says of real JAX and torch_xla jobs."""

import csv
import inspect
from pathlib import Path

import pytest

import xspaces
from jobs import cli, cli_json, finish, run
from xla_jobs import ENVIRONMENT, hlo_counts, isolated, jax_loop, needs_torch_xla, torch_xla_loop

pytestmark = [pytest.mark.peers, xspaces.needs_jax]


def for_torch_xla(*values):
    return pytest.param(torch_xla_loop, *values, marks=needs_torch_xla)


def summarise(spawn, loop, mode, output="t.json"):
    job = spawn(*isolated(loop, mode), env=ENVIRONMENT)
    assert job.stdout.readline() == "ready\n", job.stderr.read()
    cli("capture", "--steps", 4 if mode in ("recompile", "sleep") else 20, "-o", output)
    finish(job)
    return cli_json("summary", output)[0]


def line_marked(loop, comment):
    lines = inspect.getsource(loop).splitlines()
    return 1 + next(at for at, line in enumerate(lines) if line.endswith(f"# {comment}"))


@pytest.mark.parametrize(
    ("loop", "mode", "kind", "comment", "words"),
    [
        (jax_loop, "float", "host_sync", "waits", "waiting for XLA's result"),
        (jax_loop, "block", "host_sync", "blocks", "waiting for XLA's result"),
        (jax_loop, "sleep", "waiting", "sleeps", "sleeping"),
        (jax_loop, "recompile", "recompilation", "compiles", "function train_step again"),
        for_torch_xla("float", "host_sync", "waits", "waiting for XLA's result"),
        for_torch_xla("sleep", "waiting", "sleeps", "sleeping"),
        for_torch_xla("recompile", "recompilation", "compiles", "torch_xla's graph again"),
    ],
)
def test_the_planted_line_is_named(spawn, loop, mode, kind, comment, words):
    findings = summarise(spawn, loop, mode)["findings"]
    (finding,) = [each for each in findings if each["kind"] == kind]
    assert finding["place"]["line"] == line_marked(loop, comment)
    assert words in finding["text"]


@pytest.mark.parametrize(
    ("loop", "mode"), [(jax_loop, "plain"), (jax_loop, "late"), for_torch_xla("plain")]
)
def test_a_loop_that_runs_ahead_neither_waits_nor_recompiles(spawn, loop, mode):
    kinds = {each["kind"] for each in summarise(spawn, loop, mode)["findings"]}
    assert not kinds & {"host_sync", "recompilation", "waiting"}


def test_every_format_gives_the_same_summary(spawn):
    def gist(summary):
        operations = [each for each in summary["operators"] if each["category"] == "xla_op"]
        return (
            [step["step"] for step in summary["steps"]],
            {(each["module"], each["name"]): each["total_seconds"] for each in operations},
            [each["place"] for each in summary["findings"] if each["kind"] == "host_sync"],
        )

    expected = gist(summarise(spawn, jax_loop, "block", "t.sidetrace"))
    assert all(expected)
    for output in ("t.json", "t.xplane.pb"):
        cli("convert", "t.sidetrace", "-o", output)
        assert gist(cli_json("summary", output)[0]) == expected


@pytest.mark.parametrize("loop", [jax_loop, for_torch_xla()])
def test_the_frameworks_own_file_is_read_by_every_command(loop):
    run(isolated(loop, "own", 8, options=None), env=ENVIRONMENT)
    (path,) = Path("own").rglob("*.xplane.pb")
    expected = hlo_counts(xspaces.read(path)[0]["events"])
    rows = csv.DictReader(cli("summary", "own", "--csv=hlo").stdout.splitlines())
    assert {(row["module"], row["name"]): int(row["calls"]) for row in rows} == expected

    (summary,) = cli_json("summary", path)
    assert summary["step_time"]["steps"] == 3
    modules = {each["name"]: each["calls"] for each in summary["hlo_modules"]}
    assert modules.keys() == {module for module, _ in expected}
    assert sum(modules.values()) == expected.total()

    cli("merge", path, "-o", "merged.json")
    assert cli_json("diff", path, "merged.json")[0]["changes"] == []
    cli("report", path, "-o", "page.html")
    assert all(module in Path("page.html").read_text() for module in modules)
