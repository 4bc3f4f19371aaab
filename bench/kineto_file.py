"""Makes a trace with Kineto's layout, arguments and order: all operators first, then the GPU's."""

import json
from pathlib import Path

PID = 4242
LAYERS = 100
# As few as real traces have. HolisticTraceAnalysis slows down with each one.
STEPS = 5
FIRST_US = 4_458_676_500_000
KERNELS = [
    "ampere_sgemm_128x64_tn",
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, "
    "at::detail::Array<char*, 3> >(int, at::native::CUDAFunctor_add<float>, "
    "at::detail::Array<char*, 3>)",
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, "
    "at::native::MeanOps<float, float, float, float>, unsigned int, float, 4> >()",
]
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*, unsigned long, ncclWork*)"
SHAPES = '"Input Dims": [[512], [64, 512], [512, 512]], "Input type": ["float", "float", "float"]'
# A block's text is made once. Its number then replaces this mark, as the leading digits of each
# time and id, which is far faster than formatting millions of events.
MARK = "@"
TIME_DIGITS = 5
ID_DIGITS = 3


def time_of(offset_us: int) -> str:
    return f"{MARK}{offset_us:0{TIME_DIGITS}}.{offset_us * 37 % 1000:03}"


def span(category: str, name: str, row: tuple[int, int], start: int, length: int, args: str) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", '
        f'"pid": {row[0]}, "tid": {row[1]},\n    "ts": {time_of(start)}, "dur": {length}.125,\n'
        f'    "args": {{\n      {args}\n    }}\n  }},\n'
    )


def flow(phase: str, link: str, row: tuple[int, int], start: int) -> str:
    binding = ', "bp": "e"' if phase == "f" else ""
    return (
        f'  {{\n    "ph": "{phase}", "id": {link}, "pid": {row[0]}, "tid": {row[1]}, '
        f'"ts": {time_of(start)},\n    "cat": "ac2g", "name": "ac2g"{binding}\n  }},\n'
    )


def host_block(has_details: bool) -> str:
    def operator(category: str, name: str, start: int, length: int, number: int) -> str:
        link = f"{MARK}{number:0{ID_DIGITS}}"
        args = f'"External id": {link},"Record function id": 0, "Ev Idx": {number}'
        if has_details:
            args += f', "Sequence number": {link}, {SHAPES}'
        return span(category, name, (PID, PID), start, length, args)

    events = []
    for layer in range(LAYERS):
        start, number = 10 + 100 * layer, 4 * layer
        suffix = f"_{layer % 40}" if layer % 2 or not has_details else ""
        events += [
            operator("cpu_op", "aten::linear", start, 90, number),
            operator("cpu_op", "aten::t", start + 2, 12, number + 1),
            operator("cpu_op", "aten::as_strided", start + 4, 5, number + 2),
            operator("cpu_op", f"aten::addmm{suffix}", start + 20, 60, number + 3),
        ]
        if has_details:
            name = f"nn.Module: Linear_{layer}"
            events.append(span("python_function", name, (PID, PID), start - 2, 95, ""))
    return "".join(events)


def device_block() -> str:
    events = []
    for layer in range(LAYERS):
        start, link = 40 + 100 * layer, f"{MARK}{4 * layer + 3:0{ID_DIGITS}}"
        name, stream = (ALL_REDUCE, 20) if layer % 10 == 9 else (KERNELS[layer % 3], 7)
        kernel = (
            f'"External id": {link}, "queued": 0, "device": 0, "context": 1, "stream": {stream}, '
            f'"correlation": {link}, "registers per thread": 86, "shared memory": 32768, '
            '"blocks per SM": 1.185185, "warps per SM": 9.481482, "grid": [8, 16, 1], '
            '"block": [256, 1, 1], "est. achieved occupancy %": 15'
        )
        launch = f'"External id": {link}, "cbid": 211, "correlation": {link}'
        events += [
            span("kernel", name, (0, stream), start + 20, 70 if stream == 7 else 150, kernel),
            flow("f", link, (0, stream), start + 20),
            span("cuda_runtime", "cudaLaunchKernel", (PID, PID), start, 10, launch),
            flow("s", link, (PID, PID), start),
        ]
    return "".join(events)


def write(path: Path, size: int, rank: int = 0, has_details: bool = False) -> None:
    """Writes about `size` bytes. The details are shapes and modules."""
    parts = [host_block(has_details).encode(), device_block().encode()]
    first = FIRST_US // 10**TIME_DIGITS
    block_size = sum(len(part.replace(MARK.encode(), b"%d" % first)) for part in parts)
    blocks = size // block_size // STEPS  # in a step
    head = {"schemaVersion": 1, "distributedInfo": {"rank": rank}, "baseTimeNanoseconds": 10**18}
    name = {"ph": "M", "name": "process_name", "pid": PID, "tid": 0, "args": {"name": "python"}}
    with path.open("wb") as file:
        file.write(f'{json.dumps(head)[:-1]}, "traceEvents": [\n'.encode())
        for step in range(STEPS):
            length = blocks * 10**TIME_DIGITS - 1
            text = span("user_annotation", f"ProfilerStep#{step}", (PID, PID), 0, length, "")
            file.write(text.replace(MARK, str(first + step * blocks)).encode())
        for part in parts:
            for block in range(first, first + STEPS * blocks):
                file.write(part.replace(MARK.encode(), b"%d" % block))
        file.write(f"{json.dumps(name | {'ts': FIRST_US})}\n]}}\n".encode())
