"""What a profiler has recorded. The C code behind `sidetrace summary` works out every figure."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from sidetrace import CaptureError
from sidetrace._process import Path
from sidetrace.torch._events import FunctionEvent, FunctionEventAvg, read_averages, read_events
from sidetrace.torch._table import Layout, attribute_for, format_table
from sidetrace.torch._window import Window

if TYPE_CHECKING:
    from sidetrace.torch._profile import profile

_Row = TypeVar("_Row", bound=FunctionEvent | FunctionEventAvg)


class Results:
    def __init__(
        self,
        windows: tuple[Window, ...],
        has_steps: bool,
        has_memory: bool,
        failure: CaptureError | None,
    ) -> None:
        self.windows = windows
        self.has_steps = has_steps
        self.has_memory = has_memory
        self.failure = failure
        self._events: list[FunctionEvent] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """The journals stay with this process."""
        return Results, ((), self.has_steps, self.has_memory, None)

    def recorded(self) -> tuple[Window, ...]:
        if not self.windows:
            raise RuntimeError("rows that were pickled have no trace: ask the profiler for this")
        return self.windows

    def averages(
        self, by_shape: bool, stack_depth: int, by_overload: bool, with_python: bool
    ) -> EventList[FunctionEventAvg]:
        from sidetrace import _analysis

        if by_overload:
            raise ValueError("group_by_overload_name: not supported by sidetrace")
        paths = b"\0".join(os.fsencode(window.path()) for window in self.recorded())
        lines = _analysis.totals(paths, self.has_steps, with_python, by_shape, stack_depth)
        return EventList(read_averages(lines), self)

    def events(self) -> EventList[FunctionEvent]:
        from sidetrace import _analysis

        if self._events is None:
            paths = [os.fsencode(window.path()) for window in self.windows]
            cycles = (read_events(_analysis.calls(path, self.has_steps)) for path in paths)
            self._events = [event for cycle in cycles for event in cycle]
        return EventList(self._events, self)

    def export_stacks(self, path: Path, metric: str) -> None:
        attribute = attribute_for(metric)
        if attribute not in ("self_cpu_time_total", "self_device_time_total"):
            raise ValueError(
                f"metric: {metric!r} is not self_cpu_time_total or self_cuda_time_total"
            )
        averages = self.averages(False, sys.maxsize, False, False)
        with open(path, "w", encoding="utf-8") as file:
            for average in averages:
                if average.stack and (microseconds := int(getattr(average, attribute))) > 0:
                    frames = (re.sub(r"[\s;]", "_", frame) for frame in reversed(average.stack))
                    print(";".join(frames), microseconds, file=file)


class EventList(list[_Row]):
    """Calls or their averages."""

    def __init__(self, rows: Iterable[_Row], results: Results) -> None:
        super().__init__(rows)
        self._results = results

    @property
    def self_cpu_time_total(self) -> float:
        return sum(row.self_cpu_time_total for row in self)

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """The rows as text, by an attribute from the largest down. A negative limit is none."""
        widths = (max_name_column_width, max_shapes_column_width, max_src_column_width)
        layout = Layout(*widths, time_unit, self._results.has_memory)
        return format_table(self, layout, sort_by, row_limit, header, top_level_events_only)

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> EventList[FunctionEventAvg]:
        """Those of the whole profile, whatever has been done to this list."""
        return self._results.averages(
            group_by_input_shapes,
            group_by_stack_n,
            group_by_overload_name,
            include_python_functions,
        )

    def export_chrome_trace(self, path: Path) -> None:
        """That of the profile's last cycle, whatever has been done to this list."""
        self._results.recorded()[-1].export(os.path.abspath(path))

    def export_stacks(self, path: Path, metric: str) -> None:
        self._results.export_stacks(path, metric)

    def total_average(self) -> FunctionEventAvg:
        """The sum of the rows."""
        total = FunctionEventAvg(["other", "Total", "", *[0] * 9], 0, 0, True, "")
        for name in vars(total):
            if name in ("count", "flops") or name.endswith(("_total", "_usage")):
                setattr(total, name, sum(getattr(row, name) for row in self))
        return total

    def __str__(self) -> str:
        return self.table()


class AutogradProfile:
    """The public part of `torch.autograd.profiler.profile`, which is a profiler's `profiler`."""

    def __init__(self, owner: profile) -> None:
        self._owner = owner
        self.key_averages = owner.key_averages
        self.export_chrome_trace = owner.export_chrome_trace
        self.export_stacks = owner.export_stacks

    @property
    def function_events(self) -> EventList[FunctionEvent]:
        return self._owner.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.function_events.self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.function_events.table(*args, **kwargs)

    def total_average(self) -> FunctionEventAvg:
        return self.function_events.total_average()
