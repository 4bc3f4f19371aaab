"""Times as torch.profiler writes them."""

MICROSECONDS_IN = {"s": 1e6, "ms": 1e3, "us": 1.0}


def time_text(microseconds: float, unit: str | None = None) -> str:
    fitting = (name for name, size in MICROSECONDS_IN.items() if microseconds >= size)
    unit = unit or next(fitting, "us")
    return f"{microseconds / MICROSECONDS_IN[unit]:.3f}{unit}"
