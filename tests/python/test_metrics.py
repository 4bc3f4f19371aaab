"""`sidetrace run --metrics`, read by hand and by Prometheus."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from jobs import (
    PATIENCE,
    ROOT,
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    obedient_job,
    run,
    script,
    stepping_job,
    tell,
    wait_until,
)

ALERTS = ROOT / "examples/prometheus/alerts.yml"
GET = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
STEPS = 'step_seconds_count{rank="0"}'
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def tool(name):
    found = shutil.which(name, path=f"{ROOT}/build/prometheus:{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed: run `make tools-prometheus`")


def fetch(port, path):
    with WITHOUT_PROXY.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as answer:
        return answer.read().decode()


def connect(job):
    return socket.create_connection(("127.0.0.1", job.port), timeout=PATIENCE)


def scrape(job):
    """Each series without its `sidetrace_`, and its value."""
    lines = fetch(job.port, "/metrics").splitlines()
    pairs = [line.removeprefix("sidetrace_").rsplit(" ", 1) for line in lines if line[0] != "#"]
    assert len(dict(pairs)) == len(pairs), "a series is there twice"
    return {series: float(value) for series, value in pairs}


def scrape_when(job, series, value):
    return wait_until(lambda: (found := scrape(job)).get(series) == value and found)


def check_with_promtool(job):
    run([tool("promtool"), "check", "metrics"], input=fetch(job.port, "/metrics"))


def is_closed(connection):
    with contextlib.suppress(ConnectionError):
        return bool(select.select([connection], [], [], 0.05)[0]) and not connection.recv(1)
    return True


@pytest.fixture
def serve(spawn):
    """Starts a job with metrics, which has their port as `port`."""

    def start(function, *options, **more):
        job = spawn(SIDETRACE, "run", "--metrics", 0, *options, "--", *script(function), **more)
        line = job.stderr.readline()
        job.port = int(re.search(r"at http://127\.0\.0\.1:(\d+)/metrics$", line)[1])
        return job

    return start


def launcher():
    """Each line of its input starts a rank that takes 10 steps, but for `step` and `end`."""
    import os
    import subprocess
    import sys

    code = "import sidetrace, sys\nfor _ in range(11): sidetrace.step()\n"
    code += "for _ in sys.stdin: sidetrace.step()"
    ranks = []
    for line in sys.stdin:
        if line.strip() == "end":
            while ranks:
                ranks.pop().communicate()
        elif line.strip() == "step":
            for rank in ranks:
                os.write(rank.stdin.fileno(), b"\n")
        else:
            env = os.environ | {"RANK": line.strip(), "WORLD_SIZE": "4"}
            ranks.append(
                subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, env=env)
            )
        print("null", flush=True)


class TestValues:
    def test_histogram_and_last_step(self, serve):
        job = serve(obedient_job)
        before = time.time()
        tell(job, "work(21)")
        found = scrape_when(job, STEPS, 20)
        buckets = {re.search('le="(.*)"', k)[1]: v for k, v in found.items() if "_bucket" in k}
        assert [*buckets][:4] + [*buckets][-2:] == [
            "0.001",
            "0.002",
            "0.005",
            "0.01",
            "500",
            "+Inf",
        ]
        assert [*buckets.values()] == sorted(buckets.values())
        assert buckets["+Inf"] == buckets["500"] == 20
        assert 0 < found['step_cpu_seconds_total{rank="0"}'] <= found['step_seconds_sum{rank="0"}']
        assert before <= found['last_step_timestamp_seconds{rank="0"}'] <= time.time()
        assert found['resident_memory_bytes{rank="0"}'] > 1e6
        assert found["history_failed"] == found['lost_steps_total{rank="0"}'] == 0
        tell(job, "work(5)")
        after = scrape_when(job, STEPS, 25)
        assert after['last_step{rank="0"}'] == found['last_step{rank="0"}'] + 5
        check_with_promtool(job)

    def test_parts_have_their_own_series(self, serve):
        job = serve(obedient_job)
        tell(job, "import gc; gc.disable(); work(3); gc.collect(); work(1)")
        found = scrape_when(job, STEPS, 3)
        assert found['step_gc_seconds_total{rank="0"}'] > 0
        assert found['step_data_wait_seconds_total{rank="0"}'] == 0
        assert found['step_collective_seconds_total{rank="0"}'] == 0

    def test_ranks_that_repeat_or_restart_share_a_series(self, serve):
        job = serve(launcher)
        for rank in (0, 1, 1):
            tell(job, rank)
        steps, processes = 'step_seconds_count{rank="1"}', 'processes{rank="1"}'
        # The second becomes a rank only a moment after its first step.
        wait_until(lambda: tell(job, "step") or scrape(job).get(processes) == 2)
        scrape_when(job, 'processes{rank="0"}', 1)
        check_with_promtool(job)
        tell(job, "end")
        ended = scrape_when(job, processes, 0)
        assert ended['resident_memory_bytes{rank="1"}'] == 0
        tell(job, 1)
        assert scrape_when(job, steps, ended[steps] + 10)[processes] == 1

    def test_a_stopped_monitor_loses_steps_and_counts_them(self, serve):
        job = serve(obedient_job)
        tell(job, "work(2)")
        scrape_when(job, STEPS, 1)
        monitor = monitor_of(job)
        os.kill(monitor, signal.SIGSTOP)
        tell(job, "work(20000, 0)")
        os.kill(monitor, signal.SIGCONT)
        lost = 'lost_steps_total{rank="0"}'
        wait_until(lambda: (found := scrape(job))[STEPS] + found[lost] == 20001)
        assert scrape(job)[lost] > 0

    def test_traces_by_trigger(self, serve):
        job = serve(stepping_job, "--capture-every", "200ms", "--keep", 1)
        assert scrape(job)['traces_total{trigger="hang"}'] == 0
        wait_until(lambda: scrape(job)['traces_total{trigger="periodic"}'] > 0)

    def test_names_stay_text_and_are_bounded(self, serve):
        job = serve(stepping_job)
        wait_until(lambda: scrape(job).get(STEPS))
        (report,) = cli_json("capture", "--steps", 1, "-o", "t.json")

        def tell_of_trace(trigger):
            flight = {"trigger": trigger, "message": "", "reach_seconds": 1}
            with monitor_socket() as connection:
                connection.sendall(json.dumps(report | {"flight": flight}).encode())

        for trigger in ('a"} 1\nb{c="\\', "\x01", "\\x01", "\udcff"):
            tell_of_trace(trigger)
        scrape_when(job, r'traces_total{trigger="a\"} 1\\x0ab{c=\"\\"}', 1)
        scrape_when(job, r'traces_total{trigger="\\x01"}', 2)
        scrape_when(job, r'traces_total{trigger="\\xff"}', 1)
        for number in range(40):
            tell_of_trace(f"name{number}")

        def traces():
            return {k: v for k, v in scrape(job).items() if k.startswith("traces_total")}

        wait_until(lambda: sum(traces().values()) == 44)
        assert len(traces()) == 32
        assert traces()['traces_total{trigger="other"}'] > 1
        check_with_promtool(job)


def monitor_socket():
    (path,) = Path(os.environ["SIDETRACE_DIR"]).glob("*.monitor")
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def monitor_of(job):
    """Its pid. It is an orphan, but stays in the job's session."""
    for path in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            pid = int(path.parent.name)
            if os.getsid(pid) == job.pid and path.read_text() == "sidetrace-watch\n":
                return pid
    raise AssertionError("the job has no monitor")


class TestPort:
    def test_a_busy_port_stops_the_job_before_it_starts(self):
        with socket.create_server(("127.0.0.1", 0)) as busy:
            port = busy.getsockname()[1]
            result = cli("run", "--metrics", port, "--", "touch", "started", status=1)
        assert f"--metrics: cannot listen on 127.0.0.1:{port}: Address already" in result.stderr
        assert not Path("started").exists()

    @pytest.mark.parametrize("address", ["", "localhost", "::1", "65536", "a b:1", "127.0.0.1:x"])
    def test_a_bad_address(self, address):
        result = cli("run", "--metrics", address, "--", "true", status=2)
        assert "--metrics" in result.stderr

    def test_it_is_only_on_the_named_host(self, spawn):
        with socket.socket() as other:
            other.bind(("127.0.0.1", 0))  # which would be in the way of any wider address
            port = other.getsockname()[1]
            job = spawn(SIDETRACE, "run", "--metrics", f"127.0.0.2:{port}", *script(obedient_job))
            tell(job, "pass")
            assert WITHOUT_PROXY.open(f"http://127.0.0.2:{port}/metrics").status == 200

    def test_the_job_does_not_inherit_it(self):
        command = ["--", "ls", "-l", "/proc/self/fd"]
        assert "socket" not in cli("run", "--metrics", 0, *command, input="").stdout

    def test_it_is_free_for_a_restart_while_the_monitor_stays(self, serve):
        os.mkfifo("gate")
        job = serve(obedient_job, "--flight", "--on-trigger", "cat gate")
        tell(job, "work(3); sidetrace.snapshot('why')")
        scrape_when(job, 'traces_total{trigger="snapshot"}', 1)
        with open("gate", "w"):
            job.stdin.close()
            job.wait(PATIENCE)
            wait_until(
                lambda: cli("run", "--metrics", job.port, "true", status=None).returncode == 0
            )
            assert monitor_of(job)


class TestScrapers:
    def test_only_a_get_of_the_metrics_is_answered(self, serve):
        job = serve(obedient_job)
        for request, status in [
            (GET, 200),
            (b"GET /metrics?a=b HTTP/1.0\n\n", 200),
            (b"GET / HTTP/1.1\r\n\r\n", 404),
            (b"GET /metrics/../capture HTTP/1.1\r\n\r\n", 404),
            (b"POST /metrics HTTP/1.1\r\n\r\n", 405),
            (b'{"op": "capture"}\n', 400),
            (b"\x16\x03\x01\x00", 400),
            (b"GET /metrics HTTP/1.1\r\nno header\r\n\r\n", 400),
            (GET[:-2] + b"A: ".ljust(8192 - len(GET) - 2, b"a") + b"\r\n\r\n", 200),
            (b"GET /".ljust(8192, b"a"), 431),
        ]:
            with connect(job) as connection, connection.makefile("rb") as answer:
                connection.sendall(request)
                assert answer.read().startswith(b"HTTP/1.1 %d " % status), request[:40]

    def test_an_endless_request_is_cut_off(self, serve):
        job = serve(obedient_job)
        with connect(job) as connection:
            connection.sendall(GET[:-2])
            with pytest.raises(ConnectionError):
                wait_until(lambda: connection.sendall(b"A: b\r\n" * 1000))
        assert scrape(job)

    def test_slow_and_idle_scrapers_are_cut_off_and_hold_up_nobody(self, serve):
        job = serve(obedient_job)
        with contextlib.ExitStack() as stack:
            *idle, slow = [stack.enter_context(connect(job)) for _ in range(100)]
            slow.sendall(b"GET /")
            tell(job, "work(11)")
            scrape_when(job, STEPS, 10)

            def is_cut_off():
                with contextlib.suppress(ConnectionError):
                    slow.send(b"a")  # too few in all to reach the limit on size
                return is_closed(slow)

            wait_until(is_cut_off)
            wait_until(lambda: all(map(is_closed, idle)))
            stack.enter_context(connect(job)).sendall(GET[:5])
            finish(job)  # which also waits for the monitor, since that has its standard error


class TestPrometheus:
    def test_the_alerts_pass_their_tests(self):
        run([tool("promtool"), "check", "rules", ALERTS])
        run([tool("promtool"), "test", "rules", ALERTS.with_name("alerts_test.yml")])

    def test_the_alerts_and_the_manual_name_real_metrics(self, serve):
        served = set(re.findall(r"TYPE (\w+)", fetch(serve(obedient_job).port, "/metrics")))

        def named_in(path):
            names = re.findall(r"sidetrace_\w+", path.read_text())
            return {re.sub("_(sum|count|bucket)$", "", name) for name in names}

        assert named_in(ALERTS) <= served
        assert named_in(ROOT / "docs/long-jobs.md") == served

    def test_it_scrapes_every_rank(self, serve, spawn):
        prometheus = tool("prometheus")
        job = serve(launcher)
        tell(job, 0)
        tell(job, 3)
        targets = [{"targets": [f"127.0.0.1:{job.port}"]}]
        config = {
            "global": {"scrape_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "training", "static_configs": targets}],
        }
        Path("prometheus.yml").write_text(json.dumps(config))
        port = free_port()
        with open("log", "w") as log:
            options = [f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=data"]
            server = spawn(prometheus, "--config.file=prometheus.yml", *options, stderr=log)

        def query(text):
            assert server.poll() is None, Path("log").read_text()
            with contextlib.suppress(OSError):  # until it is ready
                answer = fetch(port, f"/api/v1/query?query={urllib.parse.quote(text)}")
                results = json.loads(answer)["data"]["result"]
                return {each["metric"].get("rank"): float(each["value"][1]) for each in results}

        wait_until(lambda: query("sidetrace_step_seconds_count") == {"0": 10, "3": 10})
        assert query("up") == {None: 1}
        medians = query("histogram_quantile(0.5, sidetrace_step_seconds_bucket)")
        assert [0 < median < PATIENCE for median in medians.values()] == [True, True]
