"""What NVIDIA's own CUPTI libraries can tell without a device, for each release that does."""

import re

import pytest

import fake_cuda
from fake_cuda import RELEASES
from jobs import result_of
from test_cuda import EACH_BY_NAME, one_of_each
from traces import load

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    pytest.mark.parametrize("release", ["12.4", "12.6", "12.8", "12.9", "13.0", "13.1"]),
]
LAUNCHES = (
    r"(__)?cu(da)?(Launch(Kernel(ExC?)?|CooperativeKernel|Grid(Async)?)?"
    r"|GraphLaunch(WithArguments)?)(_ptsz)?"
)


def kinds_by_the_real_iterator(library):
    import ctypes
    from pathlib import Path

    cupti = ctypes.CDLL(library)
    data = Path("buffers").read_bytes()
    buffer, record, kinds = ctypes.create_string_buffer(data), ctypes.c_void_p(), []
    size = ctypes.c_size_t(len(data))
    while (result := cupti.cuptiActivityGetNextRecord(buffer, size, ctypes.byref(record))) == 0:
        kinds.append(ctypes.c_uint32.from_address(record.value).value)
    return result, kinds


def test_nvidias_own_iterator_reads_the_fakes_buffers(release):
    result_of(one_of_each, {"version": RELEASES[release]}, EACH_BY_NAME)
    result, kinds = result_of(kinds_by_the_real_iterator, str(fake_cuda.real_cupti(release)))
    assert result == 12  # the end of the buffer
    assert [kind for kind in sorted(kinds) if kind != 10] == [1, 2, 17, 22, 36, 36, 38, 38, 38]
    assert kinds.count(10) in (5, 6)  # the launch after the window may still have been traced


def real_names(library):
    import ctypes

    cupti, name = ctypes.CDLL(library), ctypes.c_char_p()
    return [
        (domain, number, name.value.decode())
        for domain in (1, 2)
        for number in range(1, 4096)
        if cupti.cuptiGetCallbackName(domain, number, ctypes.byref(name)) == 0
    ]


def calls_each(version, functions):
    """Each call but a stream capture's, first with a kernel named after it and then with none."""
    import sidetrace
    from fake_cuda import KERNEL, Cuda, work

    cuda = Cuda(version=version, functions={"cudaGetDevice_v3020": 17})
    for domain, number, name in functions:
        cuda.cupti.fake_define(domain, number, name.encode())
        cuda.functions[name] = domain, number
    names = [name for _, _, name in functions if "BeginCapture" not in name]
    names = [name for name in names if "EndCapture" not in name]
    with sidetrace.record(output="t.json") as capture:
        for name in names:
            cuda.call(name, work(KERNEL, f"of {name}", end_ns=1))
    cuda.finish(capture)
    with sidetrace.record(output="none.json") as capture:
        for name in names:
            cuda.call(name)
    return cuda.finish(capture).dropped


def test_every_function_in_the_real_table_of_names_has_its_name_and_role(release):
    functions = result_of(real_names, str(fake_cuda.real_cupti(release)))
    env = {"SIDETRACE_GPU_WAIT": "200ms"}
    awaited = result_of(calls_each, RELEASES[release], functions, env=env)
    trace = load("t.json")
    calls = trace.spans(category="cuda_runtime") + trace.spans(category="cuda_driver")
    shown = {(1 + (c["cat"] == "cuda_runtime"), c["args"]["cbid"]): c for c in calls}
    with_flows = {flow["id"] for flow in trace.of_phase("s")}
    launches = 0
    assert len(functions) >= 1220
    for domain, number, versioned in functions:
        name = re.sub(r"_v\d{4,}$", "", versioned)
        call = shown.get((domain, number))
        is_launch = re.fullmatch(LAUNCHES, name)
        launches += bool(is_launch)
        if is_launch or re.match(
            r"cu(da)?(Mem(cpy|set)|StreamWaitEvent|[A-Za-z]+Synchronize)", name
        ):
            assert call["args"]["correlation"] in with_flows, name
        if call:
            assert call["name"] == name.removeprefix("__")
        else:
            assert re.search("^__|[GS]et|LastError|Capture", name), name
    assert awaited == launches >= 15
