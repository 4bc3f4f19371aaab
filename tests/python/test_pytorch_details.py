"""Shapes, flops, memory and collectives, captured from outside and compared with torch.profiler."""

import importlib.util
import os
import subprocess
from itertools import accumulate
from pathlib import Path

import pytest

from jobs import PIPES, ROOT, SIDETRACE, finish, run, script, tell, wait_for_events
from traces import Trace, end, load, start

INPUTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
REQUESTS = {"all": "--shapes --memory --flops", "plain": "", "flops": "--flops"}


def detailed_job(library):
    """Evaluates each line of its standard input."""
    import contextlib
    import ctypes
    import json
    import os
    import sys
    import threading

    import torch
    import torch.distributed as dist

    import sidetrace

    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    sparse = torch.eye(3).to_sparse()
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])

    class Wide(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            return tensors[0].clone()

    def work():
        optimizer = torch.optim.AdamW(layer.parameters(), foreach=True)
        layer(torch.randn(4, 16, 32)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        one = torch.ones(2, 3, 3)
        with torch.profiler.record_function("odd inputs", "text"):
            for scalar in (-0.0, 1e-8, 1e10, -2.5, float("inf"), float("nan"), 1 + 2j, True, -7):
                one.mul(scalar)
        for _ in range(3):  # from the third time on, inputs are known by their hash
            for scalar in (0, 0.0, -0.0, False, 1, 1.0, True, 1j, 2j):
                torch.full([2], scalar)
            for dtype in (torch.bfloat16, torch.int64, torch.bool, torch.complex64):
                one.to(dtype).mT.clone(), one.to(dtype).clone()
            torch.cat([one] * 30), torch.cat([one] * 31), one[:, [0, 1]], torch.empty(0)
            torch.cat([one, one.mT]), torch.cat([one.mT, one]), one.view(3, 6), one.view(6, 3)
            torch.ones([1] * 30), torch.ones([1] * 31), torch.ones([]), sparse * 2, nested * 2
            torch.eye(3) * 2, Wide.apply(*[one] * 400)
        torch.baddbmm(one, one, one), torch.ones(0, 2) @ torch.ones(2, 2)
        image, weight = torch.ones(2, 4, 11, 9), torch.ones(6, 2, 3, 2)
        torch.conv2d(image, weight, None, (2, 1), (1, 0), (1, 2), 2)
        with contextlib.suppress(RuntimeError):
            torch.empty(2**60, dtype=torch.uint8)
        ctypes.CDLL(library).announce(None)

    def theirs():
        details = {"record_shapes": True, "profile_memory": True, "with_flops": True}
        cpu = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=cpu, **details) as profile:
            work()
        profile.export_chrome_trace("theirs.json")
        events = profile.profiler.kineto_results.events()  # `profile.events` folds nested ones
        return [(event.name(), event.flops()) for event in events if event.flops()]

    def in_a_child():
        with sidetrace.record(shapes=True, memory=True, output="parent.json"):
            inherited = torch.ones(5)
            if (child := os.fork()) == 0:
                with sidetrace.record(output="child.json") as capture:
                    del inherited
                    torch.ones(2)
                capture.wait()
                os._exit(0)
            return os.waitpid(child, 0)[1]

    def across_captures():
        early = torch.ones(11)
        with sidetrace.record(memory=True, output="first.json"):
            kept = torch.ones(13)
            del early
        with sidetrace.record(memory=True, activities="gpu", output="second.json") as capture:
            kept.resize_(17)
            thread = threading.Thread(target=torch.empty, args=[19])
            thread.start()
            thread.join()
        capture.wait()
        return kept[:13].tolist()

    def with_another_allocator():
        c10 = ctypes.CDLL("libc10.so")
        mobile = c10._ZN3c1028GetDefaultMobileCPUAllocatorEv
        mobile.restype = ctypes.c_void_p
        c10._ZN3c1015SetCPUAllocatorEPNS_9AllocatorEh(ctypes.c_void_p(mobile()), 0)
        with sidetrace.record(memory=True, output="replaced.json") as capture:
            torch.ones(1)
        return capture.wait()

    def reduce():
        """Both ranks are in this process. The second joins only after the first's call."""
        store, groups = dist.HashStore(), {}

        def join(rank):
            groups[rank] = dist.ProcessGroupGloo(store, rank, 2)

        threads = [threading.Thread(target=join, args=[rank]) for rank in (0, 1)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        group = dist.new_group([0], group_desc="experts")
        with sidetrace.record(output="pair.json") as capture:
            with sidetrace.span("post"):
                receiving = groups[0].recv([torch.ones(4)], 1, 0)
            with sidetrace.span("overlapped"):
                pass
            groups[1].send([torch.ones(4)], 0, 0).wait()
            receiving.wait()
        capture.wait()
        with sidetrace.record(shapes=True, output="group.json") as capture:
            dist.all_reduce(torch.ones(4, 5, dtype=torch.float64), group=group)
        capture.wait()
        with torch.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(torch.ones(4, 5, dtype=torch.float64), group=group)
        profile.export_chrome_trace("their_group.json")
        return group.group_name

    work()
    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)


def build_announcer():
    torch = Path(importlib.util.find_spec("torch").origin).parent
    source = ROOT / "tests/python/param_comms.cpp"
    flags = ["-std=c++20", "-DNDEBUG", "-shared", "-fPIC", f"-isystem{torch}/include"]
    has_new_strings = (
        b"kParamCommsCallNameB5cxx11"
        in run(["nm", "-D", torch / "lib/libtorch_cpu.so"]).stdout.encode()
    )
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={has_new_strings:d}")
    run(["c++", *flags, source, f"-L{torch}/lib", "-ltorch_cpu", "-lc10", "-o", "announcer.so"])
    return os.path.abspath("announcer.so")


@pytest.fixture(scope="module")
def results(tmp_path_factory, _addon):
    directory = tmp_path_factory.mktemp("details")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("SIDETRACE_DIR", str(tmp_path_factory.mktemp("sockets")))
        patch.setenv("SIDETRACE_CHILDREN", "0")  # so that a child is free to capture
        command = [SIDETRACE, "run", "--", *script(detailed_job, build_announcer())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, **PIPES) as job:
            tell(job, "0")
            for name, flags in REQUESTS.items():
                words = f"capture --until-stopped {flags} -o {name}.json".split()
                with subprocess.Popen([SIDETRACE, *words], **PIPES) as client:
                    wait_for_events(job, 0)
                    tell(job, "work()")
                    run([SIDETRACE, "stop"])
                    finish(client)
            calls = ("theirs", "in_a_child", "across_captures", "reduce", "with_another_allocator")
            answers = {call: tell(job, f"{call}()") for call in calls}
            finish(job)
    traces = {
        path.stem: (Trace if path.stem.startswith("their") else load)(path)
        for path in directory.glob("*.json")
    }
    return traces, answers


@pytest.fixture
def traces(results):
    return results[0]


@pytest.fixture
def answers(results):
    return results[1]


def fields(events, keys):
    return [(event["name"], *(event["args"].get(key) for key in keys)) for event in events]


def operators(trace):
    spans = trace.spans(category="cpu_op") + trace.spans(category="user_annotation")
    return [span for span in spans if not span["name"].startswith("ProfilerStep")]


def instants(trace, name="[memory]"):
    return sorted((event for event in trace.of_phase("i") if event["name"] == name), key=start)


def test_shapes_equal_torch_profilers(traces):
    ours, theirs = (fields(operators(traces[name]), INPUTS) for name in ("all", "theirs"))
    assert len(ours) == len(theirs) > 500
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []


@pytest.mark.parametrize("name", ["all", "flops"])
def test_flops_equal_torch_profilers(traces, answers, name):
    ours = [list(each) for each in fields(operators(traces[name]), ["flops"]) if each[1]]
    assert sorted(ours) == sorted(answers["theirs"])
    assert len({name for name, _ in ours}) == 7


def test_a_capture_has_only_the_details_that_it_asked_for(traces):
    def details(trace):
        keys = {key for event in trace.recorded() for key in event["args"]}
        return keys & {"flops", "Addr", *INPUTS}

    assert [details(traces[name]) for name in ("plain", "flops")] == [set(), {"flops"}]


def test_memory_events_equal_torch_profilers(traces):
    keys = ("Bytes", "Total Allocated", "Total Reserved", "Device Type", "Device Id")
    for name in ("[memory]", "[OutOfMemory]"):
        ours, theirs = (instants(traces[each], name) for each in ("all", "theirs"))
        assert fields(ours, keys) == fields(theirs, keys) != []
        assert {event["cat"] for event in ours} == {event["cat"] for event in theirs}


def test_a_free_names_its_allocation_and_the_counter_follows(traces):
    changes, live = [event["args"] for event in instants(traces["all"])], {}
    for change in changes:
        if change["Bytes"] > 0:
            live[change["Addr"]] = change["Bytes"]
        else:
            assert live.pop(change["Addr"]) == -change["Bytes"]
    assert fields(sorted(traces["all"].of_phase("C"), key=start), ["Total Allocated"]) == [
        ("memory cpu", total) for total in accumulate(change["Bytes"] for change in changes)
    ]


def test_blocks_outlive_captures_and_all_threads_are_seen(traces, answers):
    assert answers["across_captures"] == [1] * 13
    sizes = [[e["args"]["Bytes"] for e in instants(traces[name])] for name in ("first", "second")]
    assert sizes == [[4 * 13], [4 * 17, 4 * 19, -4 * 19]]
    assert operators(traces["second"]) == []


def test_with_another_allocator_the_report_says_what_is_missing(traces, answers):
    report = answers["with_another_allocator"]
    assert report["outcome"] == "partial"
    assert report["sources"]["pytorch"]["reason"] == "no_memory_events"
    assert "aten::ones" in traces["replaced"].names()


def test_a_forked_child_gets_its_own_details(traces, answers):
    assert answers["in_a_child"] == 0
    assert fields(traces["child"].spans("aten::ones"), ["Input Dims"]) == [("aten::ones", None)]
    assert instants(traces["child"]) == []


def test_record_param_comms_has_kinetos_arguments_even_without_shapes(traces):
    ours, theirs = (traces[n].spans("record_param_comms")[0]["args"] for n in ("plain", "theirs"))
    keys = theirs.keys() - {"External id", "Record function id", "Ev Idx", "finished", *INPUTS}
    assert {key: ours.get(key) for key in keys} == {key: theirs[key] for key in keys}
    assert (ours["Collective name"], ours["Out msg nelems"]) == ("all_to_allv", 16)


def test_asynchronous_work_has_its_true_duration_on_a_row_of_its_own(traces):
    trace = traces["pair"]
    [receive], [post], [overlapped] = map(trace.spans, ("gloo:recv", "post", "overlapped"))
    assert start(receive) < end(post) < end(overlapped) < end(receive)
    assert "unfinished" not in receive["args"]
    assert trace.row_title(receive).endswith("async")


def test_collectives_have_sizes_type_and_group(traces, answers):
    for name in ("c10d::allreduce_", "gloo:all_reduce"):
        ours, theirs = (traces[each].spans(name) for each in ("group", "their_group"))
        assert fields(ours, INPUTS) == fields(theirs, INPUTS) != []
    keys = ("Process Group Name", "Process Group Description")
    assert fields(traces["group"].spans("c10d::allreduce_"), keys) == [
        ("c10d::allreduce_", answers["reduce"], "experts")
    ]
