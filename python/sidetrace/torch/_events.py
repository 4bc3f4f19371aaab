"""The rows that the C code gives, as objects with torch.profiler's attributes, in microseconds."""

from __future__ import annotations

import functools
import json
import sys
from typing import Any, NamedTuple

from torch._C._autograd import DeviceType

from sidetrace.torch._inputs import concrete_value, keywords_in, read_arguments
from sidetrace.torch._units import time_text

_ON_DEVICE = ("device_work", "gpu_user_annotation")


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class Kernel(NamedTuple):
    name: str
    device: int
    duration: float


def _as_text(attribute: str) -> property:
    return property(lambda row: time_text(getattr(row, attribute)))


class Row:
    """What a call and a group of calls have in common."""

    count = 1
    node_id = -1
    is_async = is_remote = is_legacy = False
    overload_name = ""
    cpu_time_str = _as_text("cpu_time")
    device_time_str = _as_text("device_time")
    cpu_time_total_str = _as_text("cpu_time_total")
    device_time_total_str = _as_text("device_time_total")
    self_cpu_time_total_str = _as_text("self_cpu_time_total")
    self_device_time_total_str = _as_text("self_device_time_total")

    def __init__(self, figures: list[Any]) -> None:
        kind, self.key, self._shapes, *numbers = figures
        self.cpu_time_total: float = numbers[0] / 1000
        self.device_time_total: float = numbers[1] / 1000
        self.cpu_memory_usage: int = numbers[2]
        self.device_memory_usage: int = numbers[3]
        self.self_cpu_time_total: float = numbers[4] / 1000
        self.self_device_time_total: float = numbers[5] / 1000
        self.self_cpu_memory_usage: int = numbers[6]
        self.self_device_memory_usage: int = numbers[7]
        self.flops: int = numbers[8]
        self.device_type = DeviceType.CUDA if kind in _ON_DEVICE else DeviceType.CPU
        self.is_user_annotation = kind in ("step", "user_annotation", "gpu_user_annotation")
        self.is_python_function = kind == "python_function"

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        return self.device_time_total / max(self.count, 1)

    @functools.cached_property
    def input_shapes(self) -> list[Any]:
        return list(json.loads(self._shapes)) if self._shapes else []

    def __repr__(self) -> str:
        times = f"cpu_time_total={self.cpu_time_total} device_time_total={self.device_time_total}"
        return f"<{type(self).__name__} key={self.key} count={self.count} {times}>"


class FunctionEventAvg(Row):
    cpu_parent = cpu_children = None  # torch.profiler has those of the group's first call

    def __init__(
        self, figures: list[Any], first_ns: int, count: int, is_top_level: int, stack: str
    ) -> None:
        super().__init__(figures)
        self.count = count
        self.stack = stack.split("\0")[:-1]
        self._first_ns = first_ns
        self._is_top_level = bool(is_top_level)


class FunctionEvent(Row):
    def __init__(self, figures: list[Any], start_ns: int, arguments: str, *identity: int) -> None:
        super().__init__(figures)
        self._arguments = sys.intern(arguments)  # many calls have the same
        self.name: str = self.key
        self.trace_name = self.name
        self.id, self._pid, self.thread, self.sequence_nr = identity
        self.device_index = self._pid if self.device_type == DeviceType.CUDA else -1
        duration = self.cpu_time_total if self.device_index < 0 else self.device_time_total
        self.time_range = Interval(start_ns / 1000, start_ns / 1000 + duration)
        self.cpu_parent: FunctionEvent | None = None
        self.cpu_children: list[FunctionEvent] = []
        self.kernels: list[Kernel] = []
        self._frame: FunctionEvent | None = None

    @property
    def _is_top_level(self) -> bool:
        return self.cpu_parent is None

    def _per_input(self, key: str) -> list[Any]:
        return list(read_arguments(self._arguments).get(key, ()))

    @property
    def concrete_inputs(self) -> list[Any]:
        """The value of each input that is a scalar or a list of them, and None for the others."""
        return [concrete_value(text) for text in self._per_input("Concrete Inputs")]

    @property
    def input_dtypes(self) -> list[str]:
        return self._per_input("Input type")

    @property
    def structured_input_shapes(self) -> list[Any]:
        return self.input_shapes

    @property
    def structured_input_strides(self) -> list[Any]:
        return self._per_input("Input Strides")

    @property
    def kwinputs(self) -> dict[str, Any]:
        return {} if self.is_user_annotation else keywords_in(read_arguments(self._arguments))

    @property
    def stack(self) -> list[str]:
        """The Python calls around it, innermost first."""
        names = []
        frame = self._frame
        while frame:
            names.append(frame.name)
            frame = frame._frame
        return names


def read_averages(lines: bytes) -> list[FunctionEventAvg]:
    averages = [FunctionEventAvg(*json.loads(line)) for line in lines.splitlines()]
    return sorted(averages, key=lambda average: average._first_ns)


def read_events(lines: bytes) -> list[FunctionEvent]:
    """Times count from the first event."""
    rows = [json.loads(line) for line in lines.splitlines()]
    origin_ns = min((row[1] for row in rows), default=0)
    events = [FunctionEvent(row[0], row[1] - origin_ns, row[-1], *row[5:-1]) for row in rows]
    shown = []
    for line in sorted(range(len(rows)), key=lambda at: (rows[at][1], -events[at].cpu_time_total)):
        event = events[line]
        is_hidden, parent, frame = rows[line][2:5]
        event._frame = events[frame] if frame >= 0 else None
        if is_hidden:
            continue
        shown.append(event)
        if parent >= 0 and event.device_type == DeviceType.CUDA:
            kernel = Kernel(event.name, event.device_index, event.device_time_total)
            events[parent].kernels.append(kernel)
        elif parent >= 0:
            event.cpu_parent = events[parent]
            events[parent].cpu_children.append(event)
    return shown
