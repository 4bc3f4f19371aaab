"""The requester's traffic and memory for 256 light ranks, with and without --reduce."""

import contextlib
import select
import shutil
import socket
import socketserver
import statistics
import subprocess
import threading

from ranks import job_of
from reporting import MIB, SIDETRACE, build_program, judge, show, time_and_memory

FEW, MANY, ON_PAPER = 64, 256, 16_000
SPANS_PER_STEP = (100, 4000)
ROUNDS = 3


class CountingRelay(socketserver.ThreadingTCPServer):
    """Stands before a port, and counts the bytes that pass either way."""

    request_queue_size = MANY

    def __init__(self, port: str) -> None:
        super().__init__(("127.0.0.1", 0), Passage)
        self.port = int(port)
        self.sizes: list[int] = []


class Passage(socketserver.BaseRequestHandler):
    server: CountingRelay

    def handle(self) -> None:
        node = socket.create_connection(("127.0.0.1", self.server.port))
        with node, contextlib.suppress(ConnectionError):
            other = {node: self.request, self.request: node}
            poller = select.poll()
            for each in other:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                poller.register(each, select.POLLIN)
            while True:
                source = node if poller.poll()[0][0] == node.fileno() else self.request
                if not (piece := source.recv(MIB)):
                    return
                self.server.sizes.append(len(piece))
                other[source].sendall(piece)


def capture(port: str, *flags: str) -> tuple[float, float]:
    """The bytes that travelled, and the command's peak memory."""
    with CountingRelay(port) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        hosts = str(relay.server_address[1])
        command = [SIDETRACE, "capture", "--hosts", hosts, "--steps", "3", *flags]
        _, peak = time_and_memory([*command, "-o", "reduced/t.sidetrace"], subprocess.DEVNULL)
        relay.shutdown()
    shutil.rmtree("reduced")
    return sum(relay.sizes), peak


def compare(spans: int) -> bool:
    print(f"Three steps of {spans} spans on every rank, through one port")
    ways = {"whole": (), "reduced": ("--reduce",)}
    runs = {}
    for count in (FEW, MANY):
        with job_of(count, spans) as port:
            for way, flags in ways.items():
                runs[way, count] = [capture(port, *flags) for _ in range(ROUNDS)]
    medians = {}
    for column, figure in enumerate(("traffic", "memory")):
        for way in ways:
            few, many = ([run[column] for run in runs[way, count]] for count in (FEW, MANY))
            median = medians[way, figure] = show(
                f"{MANY} ranks, {way}, {figure}", many, 1 / MIB, "MiB"
            )
            each = (median - statistics.median(few)) / (MANY - FEW)
            show("  for each further rank", [each], 1 / 1024, "KiB")
            show(
                f"  {ON_PAPER} ranks, on paper", [median + each * (ON_PAPER - MANY)], 1 / MIB, "MiB"
            )
    return judge(
        "--reduce takes less traffic and less memory",
        all(medians["reduced", each] < medians["whole", each] for each in ("traffic", "memory")),
    )


def measure() -> bool:
    build_program("light_rank")
    results = [compare(spans) for spans in SPANS_PER_STEP]
    return all(results)
