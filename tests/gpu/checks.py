"""Judges what the trial's jobs have left. Each check raises, or says in a few words what it saw.

Each asks for a number of events that is not zero, so that none passes on an empty trace.
"""

import json
import re
from collections import Counter

import recording
import scenarios
from traces import Trace, load, verdict

WORK = ("kernel", "gpu_memcpy", "gpu_memset")
MAX_CLOCK_SHIFT_NS = 500_000


def expect(what, found, expected):
    assert found == expected, f"{what}: {found}, and not {expected}"


def result_in(job):
    return json.loads((job / "result.json").read_text())


def gpu_source(trace):
    sources = trace.report["sources"]
    return sources["rocm" if sources["cuda"]["reason"] == "no_driver" else "cuda"]


def complete(path):
    trace = load(path)
    assert trace.report["outcome"] == "complete", f"{path.name}: {trace.report['message']}"
    expect(f"{path.name}: the GPU's source", gpu_source(trace)["status"], "ok")
    return trace


def kernels(trace, word=""):
    return [span for span in trace.spans(category="kernel") if word in span["name"]]


def expect_kernels(trace, **counts):
    found = {word: len(kernels(trace, f"{word}_kernel")) for word in counts}
    expect("kernels", found, counts)


def expect_detached(trace):
    source = gpu_source(trace)
    assert source["reason"] != "attached", source["message"]


def calls_in(trace):
    calls = trace.spans(category="cuda_runtime") + trace.spans(category="cuda_driver")
    return {call["args"]["correlation"]: call for call in calls}


def unlinked(trace):
    calls = calls_in(trace)
    return [kernel for kernel in kernels(trace) if kernel["args"]["correlation"] not in calls]


def as_the_oracle(job, oracle):
    ours, theirs = complete(job / "0.json"), Trace(oracle / "0.json")
    for category in WORK:
        our, their = (
            Counter(s["name"] for s in t.spans(category=category)) for t in (ours, theirs)
        )
        expect(f"{category}: extra, and missing", (our - their, their - our), ({}, {}))
    our, their = (sum(span["dur"] for span in kernels(trace)) for trace in (ours, theirs))
    assert their > 0, "torch.profiler has no kernels either"
    assert abs(our - their) < their / 5 + 100, (
        f"kernels take {our} us, and {their} us in torch.profiler"
    )
    expect("kernels without a call", unlinked(ours), [])
    operators = {span["args"]["External id"] for span in ours.spans(category="cpu_op")}
    shift = max(device.get("clockShiftNs", 0) for device in ours.json["deviceProperties"])
    assert shift < MAX_CLOCK_SHIFT_NS, f"kernels seem to begin {shift} ns before their launches"
    with_operators = sum(k["args"].get("External id") in operators for k in kernels(ours))
    expect("kernels with an operator", with_operators, len(kernels(ours)))
    return (
        ours,
        f"{len(kernels(ours))} kernels as in torch.profiler, in {our / their:.3f} of the time",
    )


def eager(job, oracle):
    trace, seen = as_the_oracle(job, oracle)
    assert trace.spans("forward", "gpu_user_annotation"), "no annotation lies over the kernels"
    memory = [e for e in trace.of_phase("i") if e["name"] == "[memory]"]
    assert any(event["args"]["Device Type"] == 1 for event in memory), "no GPU allocation"
    pids = {span["pid"] for span in trace.spans(category="cpu_op")}
    expect("processes with operators", len(pids), 3)
    return seen


def memory(job):
    trace, result = complete(job / "0.json"), result_in(job)
    assert kernels(trace), "no kernels"
    if result["facts"] is None:
        return "nothing: these fakes have no allocator"
    kind, parameters, total = result["facts"]
    events = [e["args"] for e in trace.of_phase("i") if e["args"].get("Device Type") == kind]
    made = [args for args in events if "Phase" in args]
    expect("allocations without a line", [args for args in made if "Place" not in args], [])
    expect("phases", {a["Phase"] for a in made} - {"other"}, {"forward", "backward", "optimizer"})
    account = Trace(job / result["snapshot"]).json["memory_holders"]
    expect("the failed request", account["failed"]["Bytes"] // 2**30, 2**20)
    (device,) = (each for each in account["devices"] if each["Device Type"] == kind)
    holders = [each for each in account["holders"] if each["Device Type"] == kind]
    held = sum(each["Bytes"] for each in holders)
    expect("bytes with a holder", (held, device["Total Allocated"]), (total or held,) * 2)
    told = sum(each["Bytes"] for each in holders if each.get("Kind") == "parameters")
    expect("parameters", told, parameters)
    expect("a limit is known", device["Limit"] > 0, kind == 1)
    return f"{len(made)} allocations with lines, and the holders of all {held} bytes"


def compiled(job, oracle):
    trace, seen = as_the_oracle(job, oracle)
    assert kernels(trace, "triton"), "no kernel of Triton's"
    for operator in ("aten::cudnn_convolution|aten::miopen_convolution", "aten::addmm|aten::mm"):
        ids = {s["args"]["External id"] for name in operator.split("|") for s in trace.spans(name)}
        assert ids & {k["args"]["External id"] for k in kernels(trace)}, f"no kernel of {operator}"
    return seen


def earlier_graph(job, oracle):
    traces = [complete(job / f"{number}.json") for number in range(scenarios.REPEATS)]
    for trace in traces:
        expect_kernels(trace, sin=1, cos=1)
    theirs = [len(kernels(Trace(oracle / f"{n}.json"))) for n in range(scenarios.REPEATS)]
    without = [len(unlinked(trace)) for trace in traces]
    return f"2 kernels each time, {without} without a launch; torch.profiler has {theirs}"


def earlier_graph_detached(job, oracle):
    for number in range(scenarios.REPEATS):
        expect_detached(complete(job / f"{number}.json"))
    return earlier_graph(job, oracle)


def graph_in_window(job):
    expect("the graphs' results are right", result_in(job)["is_right"], [True, True])
    expect_kernels(complete(job / "0.json"), sin=1, cos=1)
    across = complete(job / "1.json")
    expect_kernels(across, sin=1, cos=0)
    if gpu_source(across) is across.report["sources"]["cuda"]:
        expect("inside a stream capture", gpu_source(across)["reason"], "attached")
    return "both graphs work, and only what ran is in the traces"


def nccl(job):
    trace = complete(job / "0.json")
    operators = {span["args"]["External id"] for span in trace.spans("record_param_comms")}
    keys = ("Collective name", "In msg nelems", "Group size", "Process Group Description")
    found = [
        [kernel["args"].get(key) for key in keys]
        for kernel in kernels(trace)
        if kernel["args"].get("External id") in operators
    ]
    expect(
        "collectives",
        found,
        [["allreduce", scenarios.MESSAGE_SIZE, 1, "default_pg"]] * scenarios.STEPS,
    )
    annotations = {span["name"] for span in trace.spans(category="gpu_user_annotation")}
    expect("annotations over them", annotations, {"nccl:all_reduce"})
    return f"{len(found)} kernels have their collective"


def toggles_and_long_work(job):
    toggled, spun, copied = (complete(job / f"{number}.json") for number in range(3))
    expect_kernels(toggled, sin=scenarios.TOGGLES, cos=0)
    longest = max(kernel["dur"] for kernel in kernels(toggled))
    assert longest < 10_000, f"a short kernel seems to take {longest} us"
    expect("busy after each start and stop", result_in(job)["was_busy"], [True] * 4)
    expect_kernels(spun, spin=1)
    seconds = float(kernels(spun, "spin")[0]["dur"]) / 1e6
    assert 0.6 < seconds / result_in(job)["spin_seconds"] < 1.5, (
        f"the long kernel takes {seconds} s"
    )
    for trace in (spun, copied):
        copies = trace.spans(category="gpu_memcpy")
        expect("copies", [copy["args"].get("bytes") for copy in copies], [scenarios.COPY_SIZE])
        assert 100 < copies[0]["dur"] < 500_000, f"the copy takes {copies[0]['dur']} us"
    return f"toggles are exact; a kernel of {seconds:.1f} s and two copies outlast their windows"


def tiny_buffer(job):
    trace = load(job / "0.json")
    expect("the report", verdict(trace.report), ("truncated", "collect", "buffer_full"))
    assert kernels(trace), "no kernel was kept"
    expect_kernels(complete(job / "1.json"), sin=1)
    return f"truncated after {len(kernels(trace))} kernels, and the next capture is complete"


def soak(job):
    for number in range(scenarios.SOAK_CAPTURES):
        trace = complete(job / f"{number}.json")
        expect_kernels(trace, sin=1)
        assert any("EventQuery" in name for name in trace.counts("cuda_runtime")), "no poll"
    return f"{scenarios.SOAK_CAPTURES} complete captures"


def soak_detached(job):
    for number in range(scenarios.SOAK_CAPTURES):
        expect_detached(complete(job / f"{number}.json"))
    return f"{soak(job)}, each detached"


def busy_soak(job):
    outcomes = result_in(job)
    expect("outcomes", set(outcomes), {"complete"})
    assert kernels(complete(job / "0.json"), "neg"), "no kernels in the last capture"
    return f"{len(outcomes)} complete captures"


def two_ranks(job):
    traces = [complete(path) for path in sorted(job.glob("traces/*"))]
    expect("traces", len(traces), 2)
    for trace in traces:
        sizes = {kernel["args"].get("Group size") for kernel in kernels(trace, "AllReduce")}
        expect("the groups of NCCL's kernels", sizes - {None}, {2})
    slow, stuck = result_in(job)
    assert re.search(r"wait for rank 1.* in augment", slow), slow
    assert re.search(r"Rank 1 is at .* in save.* Rank 0 is after nccl:all_reduce", stuck), stuck
    return "the slow rank's line and the stuck rank's line are named first"


def jax(job):
    if result_in(job) is None:
        return "nothing: there is no JAX that uses the GPU"
    trace = load(job / "0.json")
    expect("the outcome", trace.report["outcome"], "complete")
    modules = {kernel["args"].get("hlo_module") for kernel in kernels(trace)}
    expect("the modules of the kernels", modules, {"jit_train_step"})
    return f"{len(kernels(trace))} kernels have their HLO operation"


def torch_profiler_after(job):
    expect_kernels(complete(job / "0.json"), sin=1)
    expect_kernels(Trace(job / "after.json"), sin=1)
    return "each tool has its kernel"


def torch_profiler_before(job):
    expect_kernels(Trace(job / "before.json"), sin=1)
    if gpu_source(load(job / "0.json"))["reason"] != "taken":
        return torch_profiler_after(job)
    expect_kernels(Trace(job / "after.json"), sin=1)
    return "torch.profiler keeps the GPU and goes on working, and the report says `taken`"


def profiler_range(job):
    paths = list((job / "ranges").glob("*.json*"))
    expect("traces", len(paths), 1)
    expect_kernels(complete(paths[0]), sin=1, cos=0)
    return "the range has its kernel, and no other"


def missed_launches(job):
    """With every callback and kind of call recorded: what launched the work that has no link?"""
    entries = recording.entries_in((job / "cupti.jsonl").read_bytes())
    names, records = recording.function_names(entries), list(recording.records_in(entries))
    origins = {
        r.correlation: recording.API_KINDS[r.kind] for r in records if r.kind in recording.API_KINDS
    }
    for domain, number, _, correlation, *_ in (e.values for e in entries if e.kind == "callback"):
        origins[correlation] = names.get((domain, number), f"callback {domain}/{number}")
    traces = [complete(path) for path in job.glob("[0-9].json")]
    total = sum(len(kernels(trace)) for trace in traces)
    assert total > 0, "no kernels"
    without = [kernel["args"] for trace in traces for kernel in unlinked(trace)]
    of_graphs = sum("graph id" in args for args in without)  # as CUPTI 13.0 is known to give
    missed = Counter(
        origins.get(args["correlation"], "no call") for args in without if "graph id" not in args
    )
    expect("launches that are missed", missed, {})
    return f"no launch of {total} kernels is missed, but for {of_graphs} in graphs"


def figures(job, read):
    """A figure counts only if the tool has recorded the work that was timed."""
    expect_kernels(read(job / "0.json"), neg=scenarios.LAUNCHES * scenarios.LAUNCH_ROUNDS)
    assert len(kernels(read(job / "1.json"))) >= scenarios.TIMED_STEPS, (
        "too few kernels in the steps"
    )
    result = result_in(job)
    launch = ", ".join(f"{1e6 * seconds:.2f}" for seconds in result["launch"])
    step = ", ".join(f"{1e3 * seconds:.2f}" for seconds in result["step"])
    return f"before, during, after: launch {launch} us; step {step} ms"


def costs(job):
    return figures(job, complete)


def costs_of_torch_profiler(job):
    return figures(job, Trace)


def costs_detached(job):
    for number in range(2):
        expect_detached(complete(job / f"{number}.json"))
    return costs(job)
