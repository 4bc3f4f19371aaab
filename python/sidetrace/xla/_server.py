"""Starts whichever server this installation has."""

from __future__ import annotations

import importlib.util
import os
import weakref

from sidetrace import _process


class ProfilerServer:
    """Keep it: as in torch_xla, a gRPC server stops when this is destroyed."""

    def __init__(self, port: int) -> None:
        self.port = port


_servers: weakref.WeakValueDictionary[tuple[str, int], ProfilerServer] = (
    weakref.WeakValueDictionary()
)
os.register_at_fork(after_in_child=_servers.clear)


def start_server(
    port: int, only_on_master: bool = True, *, address: str = "127.0.0.1"
) -> ProfilerServer | None:
    """Let XProf and `trace` capture this process. Raises OSError if the port cannot be had.

    With `only_on_master`, processes other than a node's first get None. Without grpcio this is
    `sidetrace.start_server`. A second call for one port gives the same server.
    """
    if not 0 <= port <= 65535:
        raise ValueError(f"port: must be from 0 to 65535, but is {port}")
    local_rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or "0"
    has_grpc = importlib.util.find_spec("grpc") is not None
    if only_on_master and local_rank != "0":
        if not has_grpc:
            _process.start_server()  # so that the master's port reaches this rank too
        return None
    if not has_grpc:
        return ProfilerServer(_process.start_server(port, address))
    if server := _servers.get((address, port)):
        return server
    from sidetrace.xla._service import Service

    service = Service(address, port)
    server = _servers[address, service.port] = ProfilerServer(service.port)
    weakref.finalize(server, service.close).atexit = False
    return server
