"""A third party's source loads from a shared object, and a broken one never stops the job."""

import errno
import json
import os
from collections import defaultdict
from pathlib import Path

from jobs import PACKAGE, ROOT, cli, result_of, run, script
from traces import load, verdict

LINK = [PACKAGE / "libsidetrace.so.0", f"-Wl,-rpath,{PACKAGE}"]


def build(output, *flags, source="tests/python/plugin.c"):
    """Against the installed headers, and unless a flag says so without the library."""
    strict = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"]
    run(
        [
            "cc",
            "-shared",
            "-fPIC",
            *strict,
            f"-I{PACKAGE}/include",
            ROOT / source,
            *flags,
            "-o",
            output,
        ]
    )
    return output


def load_and_capture(*paths):
    import os

    import sidetrace

    errors = []
    for path in paths:
        try:
            sidetrace.load_plugin(path)
        except OSError as error:
            errors.append([error.errno, error.strerror])
    with sidetrace.record(output=f"{os.getpid()}.json") as capture:
        sidetrace.instant("alive")
    return errors, capture.wait()


def statuses(report):
    return {name: source["status"] for name, source in report["sources"].items()}


def test_the_flag_the_variable_and_the_function_all_add_sources_once():
    for name in "abc":
        build(f"{name}.so", f'-DNAME="{name}"')
    build("d.so", '-DNAME="d"', *LINK)
    Path("elsewhere").mkdir()
    job = script(load_and_capture, "../d.so", "../d.so", "../a.so")
    flags = ["--plugin", "a.so", "--plugin=b.so"]
    variable = {"SIDETRACE_PLUGINS": f":{os.getcwd()}/c.so:"}
    result = cli("run", *flags, "env", "-C", "elsewhere", *job, env=variable)
    errors, report = json.loads(result.stdout)
    assert (errors, result.stderr, report["outcome"]) == ([], "", "complete")
    assert statuses(report).items() >= dict.fromkeys("abcd", "ok").items()


def test_each_fault_is_named_and_the_job_goes_on():
    Path("directory").mkdir()
    Path("text.so").write_text("no shared object")
    faults = {
        "missing.so": (errno.ENOENT, "missing.so: No such file"),
        "": (errno.EINVAL, "its path is empty"),
        "directory": (errno.ENOEXEC, "it is not a file"),
        "text.so": (errno.ENOEXEC, "file too short"),
        build("bare.so", "-DENTRY_POINT=other"): (
            errno.ENOEXEC,
            "does not export sidetrace_plugin",
        ),
        build("later.so", "-DVERSION=7"): (errno.EPROTO, "built for version 7 of the source"),
        build("needy.so", "-Dsidetrace_sink_span=unknown"): (errno.ENOEXEC, "symbol: unknown"),
        build("nameless.so", '-DNAME=""'): (errno.EINVAL, "a name of 1 to 31 bytes"),
        build("twin.so"): (errno.EEXIST, "already a source named good"),
    }
    errors, report = result_of(load_and_capture, build("good.so"), *faults)
    for (code, message), (path, (expected, cause)) in zip(errors, faults.items(), strict=True):
        assert (code, cause in message, path in message) == (expected, True, True), message
    assert (report["outcome"], statuses(report)["good"]) == ("complete", "ok")


def test_plugins_beyond_the_limit_of_sources_are_refused():
    template = Path(build("template.so", '-DNAME="name00"')).read_bytes()
    for number in range(17):
        Path(f"{number}.so").write_bytes(template.replace(b"name00", b"name%02d" % number))
    errors, report = result_of(load_and_capture, *(f"{number}.so" for number in range(17)))
    assert errors[-1][0] == errno.ENOSPC
    assert "already 16 sources" in errors[-1][1]
    assert report["outcome"] == "complete"


def test_a_plugin_that_fails_at_start_up_or_in_a_capture_is_in_the_report():
    flags = ["--plugin", "missing.so", "--plugin", build("failing.so", "-DPREPARED=-EIO")]
    result = cli("run", *flags, *script(load_and_capture))
    cause = f"cannot load the plug-in {os.getcwd()}/missing.so: No such file or directory"
    assert f"sidetrace: {cause}\n" in result.stderr
    _, report = json.loads(result.stdout)
    assert verdict(report)[::2] == ("partial", "source_failed")
    missing, failing = report["sources"]["missing.so"], report["sources"]["good"]
    assert (missing["reason"], missing["message"]) == ("load_failed", f"The job {cause}.")
    assert (failing["status"], failing["message"]) == ("error", "The sensor is unplugged.")
    assert load(report["output"]).names() == ["alive"]


def test_run_refuses_a_path_that_the_variable_cannot_hold():
    result = cli("run", "--plugin", "a:b.so", "echo", "ran")
    assert (result.stdout, "its path has a colon" in result.stderr) == ("ran\n", True)
    assert "needs a value" in cli("run", "--plugin=", "true", status=2).stderr


def test_a_c_program_loads_plugins_and_hears_of_faults_even_if_it_exits_at_once():
    Path("main.c").write_text("""
        #include <errno.h>
        #include <sidetrace.h>
        int main(void) {
            errno = EDOM;
            return sidetrace_load_plugin("good.so", NULL, 0) != 0 ||
                   sidetrace_load_plugin("twin.so", NULL, 0) != -EEXIST ||
                   sidetrace_load_plugin(NULL, NULL, 0) != -EINVAL || errno != EDOM;
        }
    """)
    run(["cc", f"-I{PACKAGE}/include", "main.c", *LINK, "-o", "program"])
    plugins = [build("good.so", *LINK), build("later.so", "-DVERSION=7")]
    build("twin.so")
    result = run(["./program"], env={"SIDETRACE_PLUGINS": ":".join(plugins)})
    assert "later.so: it was built for version 7" in result.stderr


def test_the_example_graphs_what_the_job_uses_and_leaves_no_thread():
    def program():
        from pathlib import Path

        import sidetrace

        held = b"x" * 200_000_000
        for output in "first.json", "t.json":
            with sidetrace.record(output=output) as capture:
                while capture.report.events < 16:
                    pass
            capture.wait()
        return len(held), [each.read_text() for each in Path("/proc/self/task").glob("*/comm")]

    build("counters.so", "-pthread", source="examples/plugin/system_counters.c")
    held, threads = result_of(program, env={"SIDETRACE_PLUGINS": "counters.so"})
    assert "system-counters\n" not in threads
    points = defaultdict(list)
    for event in load("t.json").of_phase("C"):
        for series, value in event["args"].items():
            points[event["name"], series].append(value)
    assert all(held < 1e6 * float(value) < 2 * held for value in points["Memory (MB)", "job"])
    assert 0 < max(points["CPU (cores)", "job"]) < 2
    assert {name.split()[0] for name, _ in points} >= {"CPU", "Memory", "Network"}
    assert len(points["Memory (MB)", "job"]) >= 1
