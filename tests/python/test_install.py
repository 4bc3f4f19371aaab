"""What pip and CMake install works outside the checkout."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from jobs import ROOT, cli_json, copies_in, nvtx_headers, run, status_of, wait_until
from traces import load

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    options = ["-DCMAKE_INSTALL_LIBDIR=lib", f"-DSIDETRACE_VENDOR_PATH={nvtx_headers()}"]
    run(["cmake", "-S", ROOT, "-B", directory / "build", "-DCMAKE_BUILD_TYPE=Debug", *options])
    run(["cmake", "--build", directory / "build", "--parallel", "2"])
    run(["cmake", "--install", directory / "build", "--prefix", directory])
    shutil.rmtree(directory / "build")
    return directory


def compile_with_pkg_config(prefix, *command):
    search = {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = run(["pkg-config", "--cflags", "--libs", "sidetrace"], env=search).stdout.split()
    run(
        [
            *command,
            "-Wall",
            "-Wextra",
            "-Werror",
            "-o",
            "program",
            *flags,
            f"-Wl,-rpath,{prefix}/lib",
        ]
    )


def test_the_c_example_builds_with_pkg_config_and_captures_itself(prefix):
    compile_with_pkg_config(prefix, "cc", "-std=c11", "-pedantic", ROOT / "examples" / "heat.c")
    assert "complete" in run(["./program", "t.json"]).stdout
    assert (load("t.json").steps(), len(load("t.json").spans("diffuse"))) == ([10, 11, 12], 3)


def test_a_c_program_builds_with_cmake_and_is_captured_under_run(prefix, spawn):
    run(["cmake", "-S", ROOT / "examples", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"])
    run(["cmake", "--build", "build"])
    job = spawn(prefix / "bin" / "sidetrace", "run", "build/heat")
    wait_until(lambda: status_of(job))
    (report,) = cli_json("capture", "--steps", "2")
    assert len(load(report["output"]).spans("diffuse")) == 2


def test_a_program_with_only_nvtx_gets_the_example_plugin_under_run(prefix, spawn):
    source = ROOT / "tests/python/annotated.c"
    run(["cc", "-DUNLINKED", f"-I{nvtx_headers()}", source, "-ldl", "-o", "program"])
    run(["cmake", "-S", ROOT / "examples/plugin", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"])
    run(["cmake", "--build", "build"])
    job = spawn(prefix / "bin/sidetrace", "run", "--plugin=build/system_counters.so", "./program")
    wait_until(lambda: status_of(job))
    assert copies_in(job) == {prefix / "lib/libsidetrace.so.0"}
    (report,) = cli_json("capture", "--duration", "200ms")
    assert report["sources"]["system_counters"]["status"] == "ok"
    assert load(report["output"]).spans("work")


def test_the_headers_compile_as_cpp(prefix):
    Path("main.cpp").write_text("""
        #include <sidetrace_source.h>
        int main() {
            sidetrace_request request;
            sidetrace_request_init(&request);
            sidetrace_end(sidetrace_begin(sidetrace_intern("span")));
            return sidetrace_request_check(&request, nullptr, 0);
        }
    """)
    compile_with_pkg_config(prefix, "c++", "-std=c++11", "-pedantic", "main.cpp")
    run(["./program"])


def test_exactly_the_public_names_are_exported(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include").iterdir())
    headers += (ROOT / "include/sidetrace_private.h").read_text()
    headers += (ROOT / "src/stacks/layout.h").read_text()
    declared = set(re.findall(r"^SIDETRACE_API [^(;]*?(\w+)[(;]", headers, re.MULTILINE))
    declared |= set(re.findall(r'__asm__\("(\w+)', (ROOT / "src/runtime/lock.h").read_text()))
    symbols = run(["nm", "-D", "--defined-only", prefix / "lib" / "libsidetrace.so"]).stdout
    assert set(re.findall(r" [B-Z] (\w+)", symbols)) == declared | {"InitializeInjectionNvtx2"}


def test_pip_installs_from_a_git_url_and_needs_no_pytorch(tmp_path):
    # A repository of the tree as it is now, so that this also works with uncommitted changes.
    needed = [
        "CMakeLists.txt",
        "LICENSE",
        "README.md",
        "pyproject.toml",
        "cmake",
        "include",
        "python",
        "src",
        "tools",
    ]
    Path("repository").mkdir()
    run(["cp", "-r", *(ROOT / name for name in needed), "repository"])
    git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init", "add .", "commit -m test"):
        run([*git, *words.split()])
    run([sys.executable, "-m", "venv", "fresh"])
    run(["fresh/bin/pip", "install", f"git+file://{tmp_path}/repository"])
    shutil.rmtree("repository")

    code = "import os; os.system('fresh/bin/sidetrace capture -o t.json --duration 1ms')"
    run(["fresh/bin/sidetrace", "run", "fresh/bin/python", "-c", code])
    assert load("t.json").report["outcome"] == "complete"
    assert re.search(
        r"python +ok.*\nsamples +ok.*\npytorch +unavailable",
        run(["fresh/bin/sidetrace", "doctor"]).stdout,
    )
    assert list(Path("fresh").glob("lib/*/site-packages/sidetrace/py.typed"))
