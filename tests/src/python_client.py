"""Checks the installed package `rprofd` against a real daemon, which `$RPROFD_SOCKET` names.

Usage: python_client.py PID PROFILE. PID runs `workloads/code/pair.c`, and `rprofctl` has written PROFILE.
"""

import os
import sys
from pathlib import Path
from unittest import TestCase

import grpc
import rprofd
from rprofd.v1 import profiler_pb2 as api
from rprofd.v1.profiler_pb2_grpc import ProfilerStub

pid, stored = int(sys.argv[1]), Path(sys.argv[2])
raises = TestCase().assertRaisesRegex
sampling = api.RecordRequest(sample=api.SampleOptions())

with grpc.insecure_channel("unix:" + os.environ["RPROFD_SOCKET"]) as channel:
    # The later calls refer to the authority that the first has sent.
    assert all(ProfilerStub(channel).Clock(api.ClockRequest()).monotonic_ns for _ in range(3))

with rprofd.connect() as daemon:
    with daemon.record(pid, sampling, seconds=0.5) as recording:
        recording.wait()
    assert recording.profile().is_complete and recording.profile().samples_by_function()["slow_core"] > 0
    with daemon.record([pid], sampling) as recording, raises(rprofd.RequestError, "FAILED_PRECONDITION"):
        recording.experiment("slow_core", 50)
    assert recording.profile().is_complete
    with raises(rprofd.RequestError, "NOT_FOUND: there is no process"):
        daemon.record(4194304, output="refused.rprof")
    assert not Path("refused.rprof").exists()
    with raises(FileNotFoundError, "no/folder"):
        daemon.record(pid, sampling, output="no/folder")
with raises(rprofd.Error, "cannot reach rprofd on no-socket"):
    rprofd.connect("no-socket")


def read(content):
    Path("changed.rprof").write_bytes(content)
    return rprofd.read_profile("changed.rprof")


whole, content = rprofd.read_profile(stored), stored.read_bytes()
assert whole.is_complete and read(content + bytes(4096)) == whole
assert read(content[:-1]).records == whole.records[:-1]
for changed, message in [
    (b"text", "not an rprofd profile"),
    (content[:8] + b"\2" + content[9:], "format version 2"),
    (content[:12] + b"\xff" + content[13:], "damaged at byte 12"),
    (content[:25] + bytes([content[25] ^ 1]) + content[26:], "damaged at byte 12"),
]:
    with raises(rprofd.ProfileError, message):
        read(changed)
