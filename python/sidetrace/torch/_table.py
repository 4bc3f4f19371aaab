"""Lays rows out as torch.profiler's tables, since people and scripts know those."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch._C._autograd import DeviceType

from sidetrace.torch._units import MICROSECONDS_IN, time_text

_BYTES_IN = {"GB": 2**30, "MB": 2**20, "KB": 2**10}
_GAP = "  "


class Layout(NamedTuple):
    name_width: int | None
    shapes_width: int | None
    source_width: int | None
    time_unit: str | None
    has_memory: bool

    def time(self, microseconds: float) -> str:
        return time_text(microseconds, self.time_unit)


class _Column(NamedTuple):
    title: str
    text_of: Callable[[Any], str]
    width: int = 12
    alignment: str = ">"


def attribute_for(key: str) -> str:
    return key.replace("cuda", "device")


def _size(count: int) -> str:
    fitting = (
        f"{count / size:.2f} {unit}" for unit, size in _BYTES_IN.items() if abs(count) >= size
    )
    return next(fitting, f"{count} B")


def _width(texts: Sequence[str], limit: int | None) -> int:
    width = max(map(len, texts)) + 4
    return width if limit is None else min(width, limit)


def _shown(title: str, attribute: str, text_of: Callable[[Any], str]) -> _Column:
    return _Column(title, lambda row: text_of(getattr(row, attribute)))


def _share_of(whole: float) -> Callable[[float], str]:
    return lambda part: f"{part * 100 / whole:.2f}%" if whole else "NaN"


def _flops_column(least: int) -> _Column:
    power = min((len(str(least)) - 1) // 3, 5)
    title = f"Total {' KMGTP'[power].strip()}FLOPs"
    return _shown(title, "flops", lambda flops: f"{flops / 1000**power:.3f}" if flops > 0 else "--")


def _columns(
    rows: Sequence[Any], layout: Layout, cpu_time: float, device_time: float | None
) -> list[_Column]:
    def shortened(name: str) -> str:
        limit = layout.name_width
        return name if limit is None or len(name) < limit - 3 else f"{name[: limit - 3]}..."

    name_width = _width([row.key for row in rows], layout.name_width)
    columns = [
        _Column("Name", lambda row: shortened(row.key), name_width),
        _shown("Self CPU %", "self_cpu_time_total", _share_of(cpu_time)),
        _shown("Self CPU", "self_cpu_time_total", layout.time),
        _shown("CPU total %", "cpu_time_total", _share_of(cpu_time)),
        _shown("CPU total", "cpu_time_total", layout.time),
        _shown("CPU time avg", "cpu_time", layout.time),
    ]
    if device_time is not None:
        columns += [
            _shown("Self CUDA", "self_device_time_total", layout.time),
            _shown("Self CUDA %", "self_device_time_total", _share_of(device_time)),
            _shown("CUDA total", "device_time_total", layout.time),
            _shown("CUDA time avg", "device_time", layout.time),
        ]
    if layout.has_memory:
        columns.append(_shown("CPU Mem", "cpu_memory_usage", _size))
        columns.append(_shown("Self CPU Mem", "self_cpu_memory_usage", _size))
    if any(row.self_device_memory_usage > 0 for row in rows):
        columns.append(_shown("CUDA Mem", "device_memory_usage", _size))
        columns.append(_shown("Self CUDA Mem", "self_device_memory_usage", _size))
    columns.append(_shown("# of Calls", "count", str))
    if any(row.input_shapes for row in rows):
        width = _width([str(row.input_shapes) for row in rows], layout.shapes_width)
        columns.append(_Column("Input Shapes", lambda row: str(row.input_shapes)[:width], width))
    if flops := [row.flops for row in rows if row.flops > 0]:
        columns.append(_flops_column(min(flops)))
    return columns


def _grid(
    rows: Sequence[Any], columns: list[_Column], source_width: int | None
) -> tuple[str, list[str]]:
    """The rule, and the lines. With a source column, a row has a line for each of its frames."""

    def line(cells: list[str]) -> str:
        pairs = zip(cells, columns, strict=True)
        return "".join(f"{cell:{each.alignment}{each.width}}{_GAP}" for cell, each in pairs)

    body = []
    for row in rows:
        cells = [column.text_of(row) for column in columns]
        if source_width is None:
            body.append(cells)
            continue
        for frame in [*(row.stack or [""]), ""]:
            cut = len(frame) - source_width
            body.append([*cells, f"...{frame[cut + 3 :]}" if cut > 0 else frame])
            cells = [""] * len(cells)
    if source_width is not None:
        columns = [*columns, _Column("Source Location", str, source_width, "<")]
    rule = line(["-" * column.width for column in columns])
    return rule, [rule, line([column.title for column in columns]), rule, *map(line, body), rule]


def format_table(
    rows: Sequence[Any],
    layout: Layout,
    sort_by: str | None,
    row_limit: int,
    header: str | None,
    is_top_level_only: bool,
) -> str:
    if layout.time_unit not in (None, *MICROSECONDS_IN):
        raise ValueError(f"time_unit: {layout.time_unit!r} is not s, ms or us")
    if not rows:
        return ""
    if sort_by is not None:
        if not hasattr(rows[0], attribute_for(sort_by)):
            raise ValueError(f"sort_by: rows have no attribute {sort_by!r}")
        rows = sorted(rows, key=operator.attrgetter(attribute_for(sort_by)), reverse=True)
    cpu_time = sum(row.self_cpu_time_total for row in rows)
    device_time = None
    if any(row.self_device_time_total > 0 for row in rows):
        work = (row for row in rows if row.device_type != DeviceType.CPU)
        device_time = sum(row.self_device_time_total for row in work if not row.is_user_annotation)
    frames = list({frame for row in rows for frame in row.stack})
    chosen = [row for row in rows if not is_top_level_only or row._is_top_level]
    rule, lines = _grid(
        chosen if row_limit < 0 else chosen[:row_limit],
        _columns(rows, layout, cpu_time, device_time),
        _width(frames, layout.source_width) if frames else None,
    )
    notes = [header, "Only top-level calls are listed" if is_top_level_only else None]
    bar = "=" * (len(rule) - len(_GAP))
    lines = [f"{bar}\n{note}" for note in notes if note is not None] + lines
    lines.append(f"Self CPU time total: {layout.time(cpu_time)}")
    if device_time is not None:
        lines.append(f"Self CUDA time total: {layout.time(device_time)}")
    return "\n".join(lines) + "\n"
