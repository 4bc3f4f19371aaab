"""A job that plays a log of tests/gpu/cupti_recorder.c back to sidetrace, with no CUPTI or device.

Each recorded thread gets a thread, and callbacks come in the recorded order. A capture's times are
moved by one offset. A buffer comes back at the first flush after its recorded completion.
"""

import ctypes
import os
import struct
import threading
import time
from collections import deque
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from functools import partial

import recording
import sidetrace
from fake_cuda import wait_until
from replay_threads import play

INVALID_PARAMETER, MAX_LIMIT_REACHED = 1, 12
MAX_UNFLUSHED = 4
ANSWER = CFUNCTYPE(c_int, c_char_p, *[c_size_t] * 4)
REQUEST = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
COMPLETE = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


def narrow(argument):
    """The upper half of its register may hold anything."""
    return argument & 0xFFFFFFFF


@dataclass
class Buffer:
    address: int
    size: int
    completion: recording.Entry
    is_released: bool = False


class Cupti:
    """Its methods with CUPTI's names answer sidetrace. Any other call gets its recorded result."""

    def __init__(self, entries):
        self.library = ctypes.CDLL(os.environ["SIDETRACE_CUPTI"])
        self.library.replay_call_back.argtypes = [
            c_void_p,
            *[c_uint32] * 4,
            c_void_p,
            c_uint32,
            c_int,
        ]
        self.answer = ANSWER(self.dispatch)
        c_void_p.in_dll(self.library, "replay_answer").value = ctypes.cast(
            self.answer, c_void_p
        ).value
        self.names, self.strings = recording.function_names(entries), {}
        self.results, self.given = {}, {}
        self.learn_calls(entries)
        self.callback, self.watched = None, set()
        self.lock, self.may_lend = threading.Lock(), False  # it keeps lending from the last flush
        self.lent, self.iterations, self.drops, self.offset_ns = [], {}, deque(), 0

    def learn_calls(self, entries):
        for function, first, second, given, result, _ in (
            e.values for e in entries if e.kind == "call"
        ):
            self.results[function, first, second] = result
            self.given[function, first] = given

    def dispatch(self, name, *arguments):
        method = getattr(self, function := name.decode(), None)
        return (method and method(*arguments)) or self.results.get((function, 0, 0), 0)

    def address_of(self, text):
        return ctypes.addressof(self.strings.setdefault(text, ctypes.create_string_buffer(text)))

    def cuptiGetVersion(self, version, *_):
        c_uint32.from_address(version).value = self.given["cuptiGetVersion", 0]

    def cuptiGetResultString(self, _result, text, *_):
        c_void_p.from_address(text).value = self.address_of(b"a recorded error")

    def cuptiGetCallbackName(self, domain, number, name, _):
        found = self.names.get((narrow(domain), narrow(number)))
        c_void_p.from_address(name).value = found and self.address_of(found.encode())
        return 0 if found else INVALID_PARAMETER

    def cuptiGetDeviceId(self, context, device, *_):
        c_uint32.from_address(device).value = self.given.get(("cuptiGetDeviceId", context), 0)
        return self.results.get(("cuptiGetDeviceId", context, 0))

    def cuptiSubscribe(self, _subscriber, callback, *_):
        self.callback = callback

    def cuptiUnsubscribe(self, *_):
        self.watched = set()

    def cuptiEnableCallback(self, enable, _subscriber, domain, number):
        function = narrow(domain), narrow(number)
        (self.watched.add if narrow(enable) else self.watched.discard)(function)
        return self.results.get(("cuptiEnableCallback", *function))

    def cuptiEnableDomain(self, enable, subscriber, domain, _):
        for function in self.names:
            if function[0] == narrow(domain):
                self.cuptiEnableCallback(enable, subscriber, *function)

    def cuptiActivityRegisterCallbacks(self, request, complete, *_):
        self.request, self.complete = REQUEST(request), COMPLETE(complete)
        self.may_lend = True

    def cuptiActivityEnable(self, kind, *_):
        return self.results.get(("cuptiActivityEnable", narrow(kind), 0))

    def cuptiActivityDisable(self, kind, *_):
        return self.results.get(("cuptiActivityDisable", narrow(kind), 0))

    def cuptiActivityGetEnabledKinds(self, _subscriber, _kinds, _size, count):
        c_uint32.from_address(count).value = self.given.get(("cuptiActivityGetEnabledKinds", 0), 0)

    def cuptiActivityGetNumDroppedRecords(self, _context, _stream, count, _):
        c_size_t.from_address(count).value = sum(self.drops.pop() for _ in range(len(self.drops)))

    def cuptiActivityFlushAll(self, is_forced, *_):
        with self.lock:
            self.may_lend &= not narrow(is_forced)
        for buffer in [each for each in self.lent if each.is_released or narrow(is_forced)]:
            self.deliver(buffer)
            self.lent.remove(buffer)

    def cuptiActivityGetNextRecord(self, address, _size, record, _):
        offsets, status = self.iterations[address]
        if not offsets:
            return status
        c_void_p.from_address(record).value = address + offsets.popleft()
        return 0

    def borrow(self):
        address, size = c_void_p(), c_size_t()
        self.request(byref(address), byref(size), byref(c_size_t()))
        return address.value, size.value

    def deliver(self, buffer):
        _, _, text, records, status = buffer.completion.values
        data = bytearray.fromhex(text)
        for offset, name in records:
            (kind,) = struct.unpack_from("I", data, offset)
            if kind in recording.TIMES_OFFSETS:
                place = offset + recording.TIMES_OFFSETS[kind]
                times = struct.unpack_from("qq", data, place)
                struct.pack_into("qq", data, place, *(t and t + self.offset_ns for t in times))
            if kind == recording.KERNEL:
                address = self.address_of(bytes.fromhex(name))
                struct.pack_into("Q", data, offset + recording.NAME_OFFSET, address)
        # The sizes that sidetrace lends depend on timing, so it can take several.
        address, size = buffer.address, buffer.size
        edges = [offset for offset, _ in records] + [len(data)]
        while address:
            fitting = [edge - edges[0] for edge in edges if edge - edges[0] <= size]
            ctypes.memmove(address, bytes(data[edges[0] :][: fitting[-1]]), fitting[-1])
            edges = edges[len(fitting) - 1 :]
            is_last = len(edges) == 1 or len(fitting) == 1
            self.iterations[address] = deque(fitting[:-1]), status if is_last else MAX_LIMIT_REACHED
            self.complete(None, 0, address, size, fitting[-1])
            address, size = (None, 0) if is_last else self.borrow()

    def lend(self, completion):
        wait_until(lambda: sum(each.is_released for each in self.lent[:]) < MAX_UNFLUSHED)
        with self.lock:
            address, size = self.borrow() if self.may_lend else (None, 0)
            if address:
                self.lent.append(Buffer(address, size, completion))

    def release(self, completion):
        wait_until(lambda: time.monotonic_ns() >= completion.time_ns + self.offset_ns)
        for buffer in self.lent[:]:
            buffer.is_released |= buffer.completion is completion

    def call_back(self, domain, number, *details):
        if (domain, number) in self.watched:
            self.library.replay_call_back(self.callback, domain, number, *details)


def start_driver(entries):
    driver = ctypes.CDLL(os.path.join(os.environ["FAKE_CUDA"], "libcuda.so.1"))
    devices = [entry.values for entry in entries if entry.kind == "device"]
    name, memory, attributes = devices[0]
    array, length = (c_int * len(attributes))(*attributes), c_size_t(len(attributes))
    driver.fake_describe(len(devices), name.encode(), c_size_t(memory), array, length)
    driver.cuInit(0)
    driver.fake_create_context()


def replay_capture(cupti, entries, step):
    """The window opens at that step, so that it does so on a thread whose clock can be set."""
    cupti.learn_calls(entries)
    request = entries[0].values[0] | {"memory": False, "sample_rate": "off"}
    capture = sidetrace.capture(start_step=step, output=f"{step - 1}.json", **request)
    capture.wait_for("ready")
    opened_ns = next(entry.time_ns for entry in entries if entry.kind == "open")
    cupti.offset_ns = time.monotonic_ns() - opened_ns
    own = {"open": sidetrace.step, "stop": capture.stop}
    own |= {"pause": partial(sidetrace.toggle, False, "gpu")}
    own |= {"resume": partial(sidetrace.toggle, True, "gpu")}
    actions, completions = [], {}
    for entry in reversed(entries):
        thread, time_ns, kind, values = entry
        if kind == "callback":
            actions.append((thread, time_ns + cupti.offset_ns, partial(cupti.call_back, *values)))
        elif kind in own:
            actions.append((thread, time_ns + cupti.offset_ns, own[kind]))
        elif kind == "completion":
            completions[values[0]] = entry
            actions.append((thread, 0, partial(cupti.release, entry)))
        elif kind == "request" and values[0] in completions:
            lend = partial(cupti.lend, completions.pop(values[0]))
            actions.append((thread, 0, lend))
        elif kind == "call" and values[0] == "cuptiActivityGetNumDroppedRecords" and values[3]:
            actions.append((thread, 0, partial(cupti.drops.append, values[3])))
    play(reversed(actions))
    capture.wait()


def replay(archive, log):
    entries = recording.read_log(archive, log)
    start_driver(entries)
    cupti = Cupti(entries)
    for step, of_capture in enumerate(recording.captures_in(entries), 1):
        replay_capture(cupti, of_capture, step)
