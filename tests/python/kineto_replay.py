"""A job that repeats the operators, calls and work of Kineto's trace on a fake GPU library."""

import ctypes
import json
import re
import time
from collections import defaultdict
from functools import partial

import fake_cuda
import fake_rocm
import sidetrace
from replay_threads import play
from traces import Trace, end, start

WORK = ("kernel", "gpu_memcpy", "gpu_memset", "cuda_sync")
ACTIVITIES = {"cpu_op": 1, "user_annotation": 2}
JSON_TYPE = 7


class Arg(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_uint32),
        ("type", ctypes.c_int),
        ("text", ctypes.c_char_p),
        ("length", ctypes.c_size_t),
    )


class Span(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 2),)


class Operators:
    """Through the C interface, since Python's has only annotations."""

    def __init__(self):
        self.library = ctypes.CDLL("libsidetrace.so.0")
        self.library.sidetrace_begin_text.restype = Span
        self.open = {}

    def begin(self, event):
        given = event["args"] if event["name"] == "record_param_comms" else {}
        given = given | {"original id": event["args"].get("External id")}
        given.pop("External id", None)
        texts = {key.encode(): json.dumps(value).encode() for key, value in given.items()}
        intern = self.library.sidetrace_intern
        args = [Arg(intern(key), JSON_TYPE, text, len(text)) for key, text in texts.items()]
        name, size = event["name"].encode(), ctypes.c_size_t
        self.open[id(event)] = self.library.sidetrace_begin_text(
            ctypes.c_uint64(ACTIVITIES[event["cat"]]),
            *(name, size(len(name))),
            *((Arg * len(args))(*args), size(len(args))),
        )

    def end(self, event):
        self.library.sidetrace_end(self.open.pop(id(event)))


class OnCuda:
    LAUNCHES = "cudaLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync"

    def __init__(self, calls, work):
        names = {f"{call['name']}_v3020": call["args"]["cbid"] for call in calls}
        self.cuda = fake_cuda.Cuda(functions=names | {"cudaGetDevice_v3020": 17})
        self.recorded_events = {
            args["wait_on_cuda_event_record_corr_id"]: args
            for args in (each["args"] for each in work)
            if "wait_on_stream" in args
        }

    def enter(self, name, works, times):
        return self.cuda.enter(name)

    def exit(self, name, correlation, works, times, original):
        records = [self.record_of(each, *times(each)) for each in works]
        if wait := self.recorded_events.get(original):
            stream, event = wait["wait_on_stream"], wait["wait_on_cuda_event_id"]
            records.append(fake_cuda.work(fake_cuda.EVENT, stream=stream, detail=(0, event, 0)))
        self.cuda.exit(name, correlation, *records)

    @staticmethod
    def record_of(event, start_ns, end_ns):
        args = defaultdict(int, event["args"])
        fields = {key: args[key] for key in ("device", "stream", "bytes")}
        fields |= {key: tuple(args[key] or (0, 0, 0)) for key in ("grid", "block")}
        fields |= {"registers": args["registers per thread"], "start_ns": start_ns}
        fields |= {"shared_memory": args["shared memory"], "end_ns": end_ns}
        memories = ["Unknown", "Pageable", "Pinned", "Device"]
        words = re.findall(r"\w+", event["name"])
        if event["cat"] == "gpu_memcpy":
            copy = {"HtoD": 1, "DtoH": 2, "DtoD": 8}[words[1]]
            fields["detail"] = copy, memories.index(words[2]), memories.index(words[3])
        elif event["cat"] == "gpu_memset":
            fields["detail"] = 0, 0, memories.index(words[1])
        elif event["cat"] == "cuda_sync":
            waits = [None, "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"]
            fields["detail"] = waits.index(event["name"]), args["wait_on_cuda_event_id"], 0
        kinds = fake_cuda.KERNEL, fake_cuda.MEMCPY, fake_cuda.MEMSET, fake_cuda.WAIT
        return fake_cuda.work(kinds[WORK.index(event["cat"])], event["name"], **fields)

    def hold(self, is_held):
        self.cuda.state.is_busy = is_held

    def finish(self):
        pass


class OnRocm:
    """Its fakes make a whole call at once."""

    LAUNCHES = "hipLaunchKernel", "hipMemcpyAsync", "hipMemsetAsync"

    def __init__(self, calls, work):
        self.rocm = fake_rocm.Rocm()
        self.hold, self.finish = self.rocm.hold, self.rocm.finish

    def enter(self, name, works, times):
        records = [self.record_of(name, each, *times(each)) for each in works]
        return self.rocm.submit(*records or [fake_rocm.work(None, name, kind=fake_rocm.NO_WORK)])

    def exit(self, *_):
        pass

    @staticmethod
    def record_of(name, event, start_ns, end_ns):
        args = event["args"]
        kind = (fake_rocm.KERNEL, fake_rocm.ON_DEVICE, fake_rocm.FILL)[WORK.index(event["cat"])]
        fields = {"device": args["device"], "queue": args["stream"], "bytes": args.get("bytes", 0)}
        fields |= {"start_ns": start_ns, "duration_ns": end_ns - start_ns, "kind": kind}
        return fake_rocm.work(event["name"] if kind == fake_rocm.KERNEL else None, name, **fields)


def edges_of(spans):
    """The begins and ends of one thread's spans, nested: (time, is_begin, span)."""
    stack = []
    for span in sorted(
        spans, key=lambda span: (start(span), span["cat"] not in ACTIVITIES, -end(span))
    ):
        while stack and (end(stack[-1]) <= start(span) or stack[-1]["cat"] not in ACTIVITIES):
            yield min(end(stack[-1]), start(span)), False, stack.pop()
        stack.append(span)
        yield start(span), True, span
    yield from ((end(span), False, span) for span in reversed(stack))


def replay(path, output):
    """Returns the report, and for each original correlation the one that it has now."""
    original = Trace(path).slices()
    calls = [span for span in original if span["cat"] == "cuda_runtime"]
    work = [span for span in original if span["cat"] in WORK]
    on_host, launched, correlations = defaultdict(list), defaultdict(list), {}
    for span in original:
        is_step = span["name"].startswith("ProfilerStep#")
        if span["cat"] in (*ACTIVITIES, "cuda_runtime") and not is_step:
            on_host[span["tid"]].append(span)
    for span in work:
        launched[span["args"]["correlation"]].append(span)
    gpu = (OnRocm if calls[0]["name"].startswith("hip") else OnCuda)(calls, work)
    operators = Operators()
    edges = sorted((e for spans in on_host.values() for e in edges_of(spans)), key=lambda e: e[0])
    first = min(edges[0][0], start(work[0])) - 1
    last = max(edges[-1][0], *map(end, work)) + 1

    def clock(microseconds):
        return began_ns + int(1000 * (microseconds - first))

    def times(span):
        return clock(start(span)), clock(end(span))

    def enter(name, number):
        correlations[number] = gpu.enter(name, launched[number], times)

    def leave(name, number):
        gpu.exit(name, correlations[number], launched[number], times, number)

    def action(is_begin, span):
        if span["cat"] in ACTIVITIES:
            return partial(operators.begin if is_begin else operators.end, span)
        return partial(enter if is_begin else leave, span["name"], span["args"]["correlation"])

    capture = sidetrace.capture(start_step=1, output=output, sample_rate="off")
    capture.wait_for("ready")
    began_ns = time.monotonic_ns()
    gpu.hold(True)  # for Kineto's warm-up, which takes time here although the window is due
    for number in sorted(launched.keys() - {call["args"]["correlation"] for call in calls}):
        function = gpu.LAUNCHES[WORK.index(launched[number][0]["cat"])]
        enter(function, number)
        leave(function, number)
    play([("main", clock(first), sidetrace.step)])
    gpu.hold(False)
    play((span["tid"], clock(at), action(is_begin, span)) for at, is_begin, span in edges)
    fake_cuda.wait_until(lambda: time.monotonic_ns() > clock(last))
    capture.stop()
    gpu.finish()
    return capture.wait(), correlations
