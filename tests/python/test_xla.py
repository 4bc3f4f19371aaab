"""sidetrace.xla, against XProf's client, JAX's server, and servers that misbehave."""

import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import xspaces
from jobs import PATIENCE, finish, result_of, run, script, status_of, wait_for_events, wait_until
from sidetrace import xla
from sidetrace._xla import messages

grpc = pytest.importorskip("grpc")
pytestmark = [pytest.mark.peers, xspaces.needs_jax]
ONCE = {"duration_ms": 100, "timeout_s": 0}
HOUR_MS = 3_600_000


def serving_job(has_grpc=True):
    """Prints its port, and runs until its standard input ends."""
    import itertools
    import select
    import sys

    if not has_grpc:
        sys.modules["grpc"] = None
    import sidetrace
    import sidetrace.xla as xp

    sidetrace.start_server()
    server = xp.start_server(0)
    print(server.port, flush=True)
    for step in itertools.count():
        with xp.StepTrace("train", step_num=step), xp.Trace("forward"):
            if select.select([sys.stdin], [], [], 0.002)[0]:
                break


@pytest.fixture
def serve(spawn):
    def start(has_grpc=True):
        Path("spool").mkdir(exist_ok=True)
        job = spawn(*script(serving_job, has_grpc), env={"TMPDIR": os.path.abspath("spool")})
        return job, f"127.0.0.1:{int(job.stdout.readline())}"

    return start


def call(address, method, message):
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    future = channel.unary_unary(f"/{messages.SERVICE}/{method}").future(message, PATIENCE)
    future.channel = channel
    return future


def profile(address, duration_ms, session=b"s", repository=b""):
    request = messages.Request(duration_ms, session=session)
    return call(address, "Profile", messages.encode_request(request, repository, b"host"))


def files_in(directory):
    return sorted(str(path.absolute()) for path in Path(directory).rglob("*") if path.is_file())


def check_steps(space):
    steps = xspaces.steps_in_viewer(space)
    assert steps
    assert all(re.fullmatch(r"train \d+", step) for step in steps)
    assert any("forward" in names for names in steps.values())


def annotated_job():
    import sys

    sys.modules["grpc"] = None
    import pytest

    import sidetrace.xla as xp

    @xp.trace_me("load")
    def load(value):
        return value

    with pytest.raises(RuntimeError, match="no trace"):
        xp.stop_trace()
    for _ in range(2):
        assert not xp.Trace.is_enabled()
        xp.start_trace("logs")
        with pytest.raises(RuntimeError, match="already"):
            xp.start_trace("logs")
        for step in (5, 6, 9):
            with xp.StepTrace("train", step_num=step), xp.Trace("forward", size=load(step)) as span:
                assert span.is_enabled()
                span.set_metadata(loss=0.5)
        xp.stop_trace()


def test_annotations_and_a_trace_in_the_process():
    run(script(annotated_job))
    paths = files_in("logs")
    assert len(paths) == 2  # though both began in one second
    for path in paths:
        assert re.fullmatch(r".*/logs/plugins/profile/[\d_]+/[^/]+\.xplane\.pb", path)
    (space,) = xspaces.read(paths[0])
    assert xspaces.steps_in_viewer(space) == {
        f"train {step}": {f"train {step}", "load", "forward"} for step in (5, 6, 9)
    }
    forward = [event["stats"] for event in space["events"] if event["name"] == "forward"]
    assert [each.get("size", each.get("loss")) for each in forward] == [5, 0.5, 6, 0.5, 9, 0.5]
    counted = [e for e in space["events"] if e["name"].startswith("ProfilerStep#")]
    for own in (event for event in space["events"] if event["name"] == "train"):
        around = max((e for e in counted if e["start"] < own["start"]), key=lambda e: e["start"])
        assert around["stats"]["step_num"] == own["stats"]["step_num"]


def xprof_client(address):
    from xprof.convert import _pywrap_profiler_plugin

    _pywrap_profiler_plugin.trace(address, "logs", "", True, 200, 1, {})


def test_xprof_and_our_client_capture_jobs_of_either_protocol(serve, capfd):
    (_, by_grpc), (_, native) = serve(), serve(has_grpc=False)
    run(script(xprof_client, by_grpc))
    (saved,) = (path for path in files_in("logs") if "/plugins/profile/" in path)
    assert saved.endswith(f"/{by_grpc.replace(':', '_')}.xplane.pb")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{closed.getsockname()[1]}"
        paths = xla.trace(f"{by_grpc}, {dead},{native}", "ours", 200, delay_ms=50)
    assert sorted(paths) == files_in("ours")
    assert len({Path(path).parent for path in paths}) == 1
    assert len(paths) == 2
    assert f"{dead}: cannot be reached" in capfd.readouterr().err
    for space in xspaces.read(saved, *paths):
        check_steps(space)


def jax_and_our_client():
    import socket

    import jax

    import sidetrace.xla as xp

    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    jax.profiler.start_server(9012)
    jax.numpy.ones((200, 200)).sum()  # compiling would take the whole window
    future = xp.trace_detached("localhost:9012", "logs", duration_ms=200)
    step = 0
    while not future.done():
        with jax.profiler.StepTraceAnnotation("train", step_num=(step := step + 1)):  # noqa: SIM117
            with jax.profiler.TraceAnnotation("forward"):
                jax.numpy.ones((200, 200)).sum().block_until_ready()
    print(*future.result())


def test_our_client_captures_jax():
    private = ["unshare", "--map-root-user", "--net"]  # JAX binds all interfaces
    if run([*private, "ip", "link"], status=None).returncode != 0:
        pytest.skip("this user may not make network namespaces, or `ip` is missing")
    inside = [*private, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    path = run([*inside, *script(jax_and_our_client)], env={"JAX_PLATFORMS": "cpu"}).stdout.strip()
    assert files_in("logs") == [path]
    assert path.endswith("/localhost_9012.xplane.pb")
    check_steps(xspaces.read(path)[0])


def self_capturing_job(has_grpc, keeps_server):
    import os
    import sys
    import time

    if not has_grpc:
        sys.modules["grpc"] = None
    import sidetrace.xla as xp

    def train_until(condition):
        while not condition():
            with xp.StepTrace("train"):
                time.sleep(0.001)

    server = xp.start_server(0)
    sys.kept_until_exit = keeps_server and server
    if (child := os.fork()) == 0:  # as a DataLoader does
        del server
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    future = xp.trace_detached(f"127.0.0.1:{server.port}", "first", duration_ms=50)
    train_until(future.done)
    train_until(lambda: not xp.Trace.is_enabled())
    xp.trace_detached(f"127.0.0.1:{server.port}", "at_exit", duration_ms=3_600_000)
    train_until(xp.Trace.is_enabled)
    with xp.Trace("last words"):
        return future.result()


@pytest.mark.parametrize(
    ("has_grpc", "keeps_server"), [(True, True), (True, False), (False, False)]
)
def test_a_job_captures_itself_and_its_exit_ends_the_window(has_grpc, keeps_server):
    assert result_of(self_capturing_job, has_grpc, keeps_server) == files_in("first")
    (path,) = files_in("at_exit")
    assert b"last words" in Path(path).read_bytes()


def test_the_server_ignores_paths_and_survives_its_callers(serve):
    job, address = serve()
    code = grpc.StatusCode
    assert call(address, "Profile", b"\x22\x7f").code() == code.INVALID_ARGUMENT
    assert call(address, "Terminate", b"\x00").code() == code.INVALID_ARGUMENT
    assert call(address, "Profile", bytes(2**20)).code() == code.RESOURCE_EXHAUSTED
    assert call(address, "Monitor", b"").code() == code.UNIMPLEMENTED
    for duration_ms in (0, 2**64 - 1):
        assert profile(address, duration_ms).code() == code.INVALID_ARGUMENT

    abandoned = profile(address, HOUR_MS)
    wait_for_events(job)
    abandoned.cancel()
    wait_until(lambda: status_of(job)["capture"]["outcome"] == "cancelled")

    Path("chosen").mkdir()
    long = profile(address, HOUR_MS, b"..", os.path.abspath("chosen/inner").encode())
    wait_for_events(job)
    call(address, "Terminate", b"\x0a\x05other").result()
    with pytest.raises(RuntimeError, match=f"{address}: UNAVAILABLE.*busy"):
        xla.trace(address, "logs", **ONCE)
    retrying = xla.trace_detached(address, "logs", 100, interval_s=0.05)
    call(address, "Terminate", b"\x0a\x02..").result()
    assert b"forward" in bytes(messages.decode_response(long.result()))
    assert retrying.result(PATIENCE) == files_in("logs")
    finish(job)
    assert os.listdir("chosen") == os.listdir("spool") == []


def owner_of_a_server():
    import os
    import socket

    import psutil
    import pytest

    import sidetrace.xla as xp

    def listening():
        links = psutil.Process().net_connections()
        return {link.laddr.ip.removeprefix("::ffff:") for link in links if link.status == "LISTEN"}

    os.environ["LOCAL_RANK"] = "1"
    assert xp.start_server(0) is None
    assert not listening()
    server = xp.start_server(0, only_on_master=False)
    assert listening() == {"127.0.0.1"}
    assert xp.start_server(server.port, False) is server
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(OSError, match=f"127.0.0.1:{port}: Address already in use"):
            xp.start_server(port, False)
    with pytest.raises(RuntimeError, match="recorded nothing"):
        xp.trace(f"127.0.0.1:{server.port}", "logs", 1, timeout_s=0)
    del server
    while listening():
        os.sched_yield()


def test_the_server_is_on_loopback_for_as_long_as_it_is_kept():
    run(script(owner_of_a_server))


@pytest.fixture
def answering():
    """Starts a ProfilerService that gives these replies in turn."""
    servers = []

    def start(*replies):
        left = iter(replies)
        handlers = {"Profile": grpc.unary_unary_rpc_method_handler(lambda *_: next(left))}
        generic = grpc.method_handlers_generic_handler(messages.SERVICE, handlers)
        servers.append(grpc.server(ThreadPoolExecutor(1), [generic]))
        port = servers[-1].add_insecure_port("127.0.0.1:0")
        servers[-1].start()
        return f"127.0.0.1:{port}"

    yield start
    for server in servers:
        server.stop(None).wait()


def tool_data(name, data):
    return messages._encode({6: messages._encode({1: name, 2: data})})


def test_names_from_a_server_lead_nowhere(answering):
    escapes = tool_data(b"/../../../../../out", b"x") + tool_data(
        os.path.abspath("a").encode(), b"x"
    )
    address = answering(messages.EMPTY_RESPONSE, escapes + tool_data(b"xplane.pb", b"trace"))
    (path,) = xla.trace(address, "a/b/logs", **ONCE)
    assert files_in(".") == [path]
    assert Path(path).read_bytes() == b"trace"


def client_without_grpc(address):
    import sys

    sys.modules["grpc"] = None
    import sidetrace.xla as xp

    return str(xp.trace_detached(address, "logs").exception())


def test_errors_name_the_host_and_the_cause(answering, serve, monkeypatch):
    def check(address, cause, logdir="logs", **options):
        error = xla.trace_detached(address, logdir, **options).exception(PATIENCE / 2)
        assert isinstance(error, RuntimeError)
        assert re.match(f"{address}: .*{cause}", str(error)), error

    def answer_as_http():
        with listener.accept()[0] as link:
            link.recv(100)
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        check(address, "refused", timeout_s=0)
        listener.listen()
        threading.Thread(target=answer_as_http, daemon=True).start()
        check(address, "neither an XLA nor a sidetrace server")
    check(answering(b"\x42\x7fshort"), "not a profile")
    check(answering(b""), "sent no trace")
    Path("file").touch()
    check(answering(tool_data(b"xplane.pb", b"x")), "cannot write", logdir="file")
    assert "sidetrace[xla]" in result_of(client_without_grpc, answering())
    _, native = serve(has_grpc=False)
    monkeypatch.setenv("SIDETRACE_TOKEN", "not the token of this job")
    check(native, "token")
    assert files_in("logs") == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"service_addr": "127.0.0.1"},
        {"service_addr": "127.0.0.1:70000"},
        {"service_addr": "../x:1"},
        {"logdir": "gs://bucket"},
        {"duration_ms": 0},
        {"host_tracer_level": 4},
        {"interval_s": 0},
    ],
    ids=str,
)
def test_malformed_arguments_raise_at_once(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        xla.trace_detached(**{"service_addr": "127.0.0.1:1", "logdir": "logs"} | wrong)
