"""Reading XSpace files: devices' planes, real traces, and damage."""

import random
from collections import Counter
from pathlib import Path

import pytest

import xspaces
from jobs import ROOT, cli, cli_json, result_of, tell
from made_traces import shared_trace
from traces import Trace, load
from xla_jobs import ENVIRONMENT, isolated, obedient_jax

pytestmark = [pytest.mark.peers, xspaces.needs_jax]
JAX_SAMPLE = ROOT / "tests/fuzz/seeds/xspace/jax"
# No device is at hand, so these planes are written as XLA's tracers lay them out.
DEVICES = """
planes {
  id: 7 name: "/device:GPU:1"
  stats { metadata_id: 4 str_value: "a fact of the plane" }
  lines {
    id: 13 name: "Stream #13(Compute)"
    events {
      metadata_id: 1 offset_ps: 1000000 duration_ps: LENGTH
      stats { metadata_id: 1 str_value: "dot.3" }
      stats { metadata_id: 2 ref_value: 3 }
    }
  }
  lines { id: 99 name: "XLA Modules" events { metadata_id: 2 duration_ps: LENGTH } }
  event_metadata { key: 1 value { id: 1 name: "gemm<\\033[2J>" } }
  event_metadata { key: 2 value { id: 2 name: "jit_step(5)" } }
  stat_metadata { key: 1 value { id: 1 name: "hlo_op" } }
  stat_metadata { key: 2 value { id: 2 name: "hlo_module" } }
  stat_metadata { key: 3 value { id: 3 name: "jit_step" } }
  stat_metadata { key: 4 value { id: 4 name: "fact" } }
}
planes {
  id: 8 name: "/device:TPU:0"
  lines { id: 1 name: "XLA Modules" events { metadata_id: 2 duration_ps: LENGTH } }
  lines { id: 2 name: "XLA Ops" events { metadata_id: 1 duration_ps: LENGTH } }
  event_metadata {
    key: 1
    value {
      id: 1 name: "%fusion.2 = f32[8] fusion(%x)" display_name: "fusion.2"
      stats { metadata_id: 1 uint64_value: 6 }
    }
  }
  event_metadata { key: 2 value { id: 2 name: "jit_other(6)" } }
  stat_metadata { key: 1 value { id: 1 name: "program_id" } }
}
"""


def encode(text, path):
    from jax.profiler import ProfileData

    with open(path, "wb") as file:
        return file.write(ProfileData.text_proto_to_serialized_xspace(text))


def device_planes(seconds):
    text = DEVICES.replace("LENGTH", str(seconds * 10**12))
    result_of(encode, text, "devices.xplane.pb", env=ENVIRONMENT)
    return "devices.xplane.pb"


def on_devices(space):
    """Without their starts, which count from the file's."""
    events = (event for event in space["events"] if event["plane"].startswith("/device:"))
    return sorted(repr(event | {"start": None}) for event in events)


def test_devices_work_is_summed_by_kernel_and_by_operation():
    path = device_planes(2)
    (summary,) = cli_json("summary", path)
    assert [(each["name"], each["total_seconds"]) for each in summary["kernels"]] == [
        ("gemm<\x1b[2J>", 2)
    ]
    assert [(each["module"], each["name"]) for each in summary["operators"]] == [
        ("jit_step", "dot.3"),
        ("jit_other", "fusion.2"),
    ]
    assert "gemm<\\x1b[2J>" in cli("summary", path).stdout


def test_devices_planes_pass_through_a_capture_whole(spawn):
    path = device_planes(3600)
    job = spawn(*isolated(obedient_jax), env=ENVIRONMENT)
    tell(job, "from sidetrace._xla.with_jax import _Profile; own = _Profile.stop")
    tell(job, f"_Profile.stop = lambda self: (own(self)[0] + open({path!r}, 'rb').read(), None)")
    tell(job, "work(3); capture = sidetrace.capture(output='t.xplane.pb')")
    assert tell(job, "capture.wait_for('collect'); work(2); end()")["outcome"] == "complete"
    given, captured = xspaces.read(path, "t.xplane.pb")
    assert len(on_devices(given)) == 4
    assert on_devices(captured) == on_devices(given)
    assert captured["planes"]["/device:GPU:1"] == {"fact": "a fact of the plane"}


def test_kernel_totals_of_a_real_gpu_trace_equal_jaxs():
    def kernel_totals(path):
        from collections import Counter

        from jax.profiler import ProfileData

        calls, times = Counter(), Counter()
        for plane in ProfileData.from_file(path).planes:
            for line in plane.lines if plane.name.startswith("/device:GPU") else ():
                for event in line.events if line.name.startswith("Stream") else ():
                    calls[event.name] += 1
                    times[event.name] += round(event.duration_ns)
        return {name: [calls[name], times[name]] for name in calls}

    path = shared_trace("tracelens/mi300-jax.xplane.pb")
    kernels = cli_json("summary", path)[0]["kernels"]
    ours = {each["name"]: [each["calls"], round(each["total_seconds"] * 1e9)] for each in kernels}
    assert len(ours) > 3
    assert ours == result_of(kernel_totals, str(path), env=ENVIRONMENT)


def test_a_journal_with_an_xspace_is_read_whole():
    cli("convert", ROOT / "tests/journals/v2-xla.sidetrace", "-o", "t.json")
    trace = load("t.json")
    assert (trace.report["outcome"], len(trace.steps())) == ("complete", 2)
    assert trace.counts("xla_op") == {"wrapped_tanh": 2}
    assert trace.counts("xla_host")["PjitFunction(train_step)"] == 2


def test_a_cut_file_gives_what_it_has_or_the_offset():
    whole = JAX_SAMPLE.read_bytes()
    Path("t.xplane.pb").write_bytes(whole)
    cli("convert", "t.xplane.pb", "-o", "whole.json")
    names = Counter(Trace("whole.json").names())
    statuses = set()
    for length in range(5, len(whole), len(whole) // 40):
        Path("t.xplane.pb").write_bytes(whole[:length])
        result = cli("convert", "t.xplane.pb", "-o", f"{length}.json", status=None)
        statuses.add(result.returncode)
        assert "t.xplane.pb" in result.stderr
        assert "byte " in result.stderr
        if result.returncode == 0:
            assert 0 < len(Trace(f"{length}.json").names()) <= names.total()
    assert statuses == {0, 1}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>\n", "not an XSpace"),
        (random.Random(0).randbytes(4096), "not an XSpace"),
    ],
    ids=["empty", "html", "noise"],
)
def test_another_kind_of_file_is_refused(data, cause):
    Path("t.xplane.pb").write_bytes(data)
    assert cause in cli("summary", "t.xplane.pb", status=1).stderr
