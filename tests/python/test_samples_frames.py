"""A sampled stack has the frames that Python itself gives."""

import _thread
import asyncio
import contextlib
import ctypes
import os
import sys

import pytest

from sampled import Frame
from sampling import (
    known,
    recursion,
    running,
    sampled_until,
    with_gil,
)


def both_stacks(function):
    """The sampled stack and Python's own, of a thread that runs `function(wait)`."""
    gate = _thread.allocate_lock()
    gate.acquire()

    def wait():
        gate.acquire()

    with running(lambda: function(wait), gate.release) as thread:
        found = sampled_until(
            lambda each: (
                (each.tid, each.state, each.functions[-1])
                == (thread.native_id, "waiting for a lock", "wait")
                and each.frames[-1].file == __file__
            )
        )
        frame, own = sys._current_frames()[thread.ident], []
        while frame:
            own.insert(0, Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
    return list(found.frames), own


def generators(wait):
    def inner():
        yield 1
        yield wait()

    def outer():
        yield from inner()

    for _ in outer():
        pass


def thrown_into(wait):
    def inner():
        try:
            yield
        except KeyError:
            yield wait()

    def outer():
        yield from inner()

    generator = outer()
    next(generator)
    generator.throw(KeyError())


def coroutines(wait):
    async def items():
        await asyncio.sleep(0)
        yield wait()

    async def inner():
        async for _ in items():
            pass

    async def outer():
        await inner()

    asyncio.run(outer())


def comprehensions(wait):
    return [{key: sum(wait() or 0 for _ in "a") for key in "b"} for _ in "c"]


def initialisers(wait):
    class Made:
        def __init__(self, last):
            if last:
                wait()

    for number in range(1000):  # a call that Python has specialised gets a frame more
        Made(number == 999)


def exceptions(wait):
    @contextlib.contextmanager
    def leaving():
        try:
            yield
        except KeyError:
            wait()

    try:
        raise ValueError
    except ValueError:
        with leaving():
            raise KeyError from None


def calls_from_c(wait):
    class Holder:
        @property
        def value(self):
            return sorted(
                [1],
                key=lambda _: wait(),
            )

    return Holder().value


def distant_lines(wait):
    source = "def far(wait):\n" + "    x = 1\n" * 3000 + "    list(" + "\n" * 5000 + "wait() or ())"
    exec(source + "\nfar(wait)", {"wait": wait})


def traced(wait):
    sys.settrace(lambda *_: None)
    try:
        generators(wait)
    finally:
        sys.settrace(None)


def other_alphabets(wait):
    source = "def größe(): 重み()\ndef 重み(): 𠀀()\ndef 𠀀(): wait()\ngröße()"
    exec(compile(source, "é/训练/🙂.py", "exec"), {"wait": wait})


@known
@pytest.mark.parametrize(
    "function",
    [
        generators,
        thrown_into,
        coroutines,
        comprehensions,
        initialisers,
        exceptions,
        calls_from_c,
        distant_lines,
        traced,
        other_alphabets,
        recursion,
    ],
)
def test_a_stack_is_the_one_that_python_gives(function):
    sampled, own = both_stacks(function)
    assert sampled == own


@known
def test_a_very_deep_stack_keeps_both_its_ends():
    sampled, own = both_stacks(lambda wait: recursion(wait, 900))
    assert sampled == [*own[:159], ("(frames left out)", "", 0), *own[-80:]]


@known
def test_names_that_are_not_text_leave_the_trace_valid():
    def odd(wait):
        for file in (os.fsdecode(b"bad\xff.py"), "lone\ud800\n.py", "x" * 5000 + "/end.py"):
            wait = eval(compile("lambda: inner()", "", "eval"), {"inner": wait})
            wait.__code__ = wait.__code__.replace(co_filename=file)
        wait()

    sampled, own = both_stacks(odd)
    long, lone, bad = (frame.file for frame in sampled[-4:-1])
    assert [(each.function, each.line) for each in sampled] == [(f, line) for f, _, line in own]
    assert (long[-8:], lone[:4], lone[-3:], bad[:3], bad[-3:]) == (
        *("x/end.py", "lone", ".py", "bad", ".py"),
    )


@known
def test_code_may_hold_subclasses_of_str_and_bytes():
    class Name(str):
        pass

    class Table(bytes):
        pass

    def odd(wait):
        def inner():
            wait()

        code = inner.__code__
        inner.__code__ = code.replace(
            co_name=Name("é"), co_filename=Name("own.py"), co_linetable=Table(code.co_linetable)
        )
        inner()

    sampled, own = both_stacks(odd)
    assert sampled == own
    assert sampled[-2][:2] == ("é", "own.py")


@known
@with_gil
def test_an_immortal_name_that_an_older_extension_holds_is_read():
    def named(wait):
        wait()

    name = "__ifloordiv__"  # one of Python's own, and immortal from 3.12
    named.__code__ = named.__code__.replace(co_name=name)
    count = ctypes.c_ssize_t.from_address(id(name))
    count.value += 1000  # as Py_INCREF does in the stable ABI of 3.11
    try:
        sampled, own = both_stacks(named)
    finally:
        count.value -= 1000
    assert sampled == own
