"""What `make wheels` has put into dist/ installs and works outside the checkout."""

import json
import os
import platform
import re
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

from jobs import ROOT, copies_in, run
from traces import load

VERSIONS = os.environ.get("WHEEL_PYTHONS", "").split()
OWN_VERSION = "{}.{}".format(*sys.version_info) + ("t" if "t" in sys.abiflags else "")
TRAIN = ROOT / "examples/train.py"
SPINNING_JOB = """
def spin():
    while True:
        sum(range(1000))
print("started", flush=True)
spin()
"""

pytestmark = pytest.mark.skipif(not VERSIONS, reason="`make test-install` runs these")


@pytest.fixture(autouse=True)
def _no_cached_addon(tmp_path, monkeypatch):
    monkeypatch.setenv("SIDETRACE_CACHE", str(tmp_path / "cache"))


def wheel_for(version):
    found = list(ROOT.glob(f"dist/sidetrace-*-cp{version.replace('.', '')}-manylinux_*.whl"))
    if not found:
        pytest.skip(f"`make wheels` built none for Python {version}")
    return found[0]


def sdist():
    (found,) = ROOT.glob("dist/sidetrace-*.tar.gz")
    return found


def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+file://{ROOT}"


def install(python, *arguments):
    """Returns a fresh virtual environment."""
    run([python, "-m", "venv", "fresh"])
    run(["fresh/bin/pip", "install", *arguments], timeout=280)
    return Path("fresh").resolve()


def capture(spawn, venv, program, *options):
    """Captures a job once it has printed a line. PATH has only the venv, and so no compiler."""
    env = {"PATH": str(venv / "bin"), "CC": "", "CXX": ""}
    job = spawn("sidetrace", "run", "--", "python", *program, env=env)
    assert job.stdout.readline(), job.stderr.read()
    assert copies_in(job) == set(
        venv.glob("lib/python3.*/site-packages/sidetrace/libsidetrace.so.0")
    )
    printed = run(["sidetrace", "capture", "-o", "t.json.gz", *options], env=env).stdout
    trace = load("t.json.gz")
    assert trace.report["outcome"] == "complete"
    return trace, printed


def binaries_of(version):
    zipfile.ZipFile(wheel_for(version)).extractall()
    files = (path for path in Path().rglob("*") if path.is_file())
    return {path.name: path for path in files if path.read_bytes().startswith(b"\x7fELF")}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wheel_captures_samples_and_reads_them(version, spawn):
    wheel = wheel_for(version)
    python = run([ROOT / "scripts/find-python", version, f"build/python-{version}"], cwd=ROOT)
    python = python.stdout.strip()
    venv = install(ROOT / python if "/" in python else python, "--no-index", wheel)
    trace, _ = capture(spawn, venv, ["-c", SPINNING_JOB], "--duration", "500ms")
    assert any("spin" in sample["name"] for sample in trace.samples)

    code = """if True:
        import json, sys, sidetrace
        text = repr(sidetrace.load("t.json.gz"))
        print(json.dumps([text, getattr(sys, "_is_gil_enabled", lambda: True)()]))
    """
    text, has_gil = json.loads(run([venv / "bin/python", "-I", "-c", code]).stdout)
    assert "spin" in text
    assert has_gil == (not version.endswith("t"))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wheel_has_each_binary_once_and_no_path_of_the_build(version):
    binaries = binaries_of(version)
    assert sorted(name.split(".")[0] for name in binaries) == [
        "_analysis",
        "_native",
        "libsidetrace",
        "libsidetrace-cuda-profiler",
        "libsidetrace-rocprofiler",
        "sidetrace",
    ]
    for path in binaries.values():
        dynamic = run(["readelf", "--dynamic", path]).stdout
        assert set(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)) <= {"$ORIGIN"}, path
    library = binaries["libsidetrace.so.0"].read_bytes()
    for name in (b"cuptiActivityEnable", b"InitializeInjectionNvtx2", b"roctracer_open_pool"):
        assert name in library


@pytest.mark.parametrize("version", VERSIONS)
def test_the_oldest_glibc_finds_every_symbol_of_a_wheel(version):
    binaries = binaries_of(version)
    toolchain = ROOT / "build/wheels/toolchain"
    glibc = toolchain / f"{platform.machine()}-conda-linux-gnu/sysroot/lib64"
    loader = [next(glibc.glob("ld-linux*")), "--library-path", f"{glibc}:{toolchain}/lib"]
    only_resolve = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
    for path in binaries.values():
        result = run([*loader, path.resolve()], env=only_resolve)
        printed = result.stdout + result.stderr
        assert "not found" not in printed
        assert re.findall(r"undefined symbol: (?!_?Py)\w+", printed) == [], path


def test_the_sdist_leaves_out_the_gpu_recordings():
    with tarfile.open(sdist()) as archive:
        directories = {Path(*Path(name).parts[1:4]) for name in archive.getnames()}
    assert Path("tests/gpu/trial.py") in directories
    assert not directories & {Path("tests/gpu/recordings"), Path("tests/gpu/traces")}


@pytest.mark.parametrize(
    "source", [lambda: wheel_for(OWN_VERSION), sdist, git_url], ids=["wheel", "sdist", "git"]
)
def test_an_installation_finds_the_slow_line_of_a_training_job(source, spawn):
    venv = install(sys.executable, source())
    # It gets this environment's PyTorch, behind its own packages.
    packages = venv / f"lib/python{OWN_VERSION}/site-packages"
    (packages / "pytorch.pth").write_text(sysconfig.get_path("platlib"))
    trace, printed = capture(spawn, venv, [TRAIN, "--log-weights"], "--steps", "3")
    assert len(trace.steps()) == 3
    assert trace.spans("aten::addmm")
    line = TRAIN.read_text().splitlines().index("    return json.dumps(weights)") + 1
    assert re.search(rf"^\d\. .*train\.py:{line} in log_weights", printed, re.MULTILINE)
