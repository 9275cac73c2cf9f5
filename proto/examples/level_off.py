"""Finds the speedup of one function beyond which the program gains nothing more.

    pip install grpcio grpcio-tools
    python3 -m grpc_tools.protoc -I proto --python_out=. --pyi_out=. --grpc_python_out=. proto/rprofd/v1/*.proto
    PYTHONPATH=. python3 proto/examples/level_off.py PID [FUNCTION] [--progress POINT]

Past that speedup something else is the bottleneck, so the gain is the same as at a speedup of 100%. The script measures
the gain at 100%, and then finds by bisection the smallest speedup that reaches nearly that gain.
"""

import argparse
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator

import grpc
from rprofd.v1 import profiler_pb2 as api
from rprofd.v1.profiler_pb2_grpc import ProfilerStub
from rprofd.v1.record_pb2 import Record

# The curve has levelled off where its gain reaches this share of the gain at a speedup of 100%.
LEVEL_SHARE = 0.9
# The bisection ends when the range of speedups is this many percentage points wide.
RESOLUTION_PERCENT = 7
# Seconds that a call may take beyond the experiment itself.
TIMEOUT_SECONDS = 30


class ScriptedRecording:
    """A scripted recording of one process."""

    def __init__(self, channel: grpc.Channel, pid: int, progress: list[str]) -> None:
        self.stub = ProfilerStub(channel)
        causal = api.CausalOptions(scripted=True, inclusive=True, progress=progress)
        records: Iterator[Record] = self.stub.Record(api.RecordRequest(pids=[pid], causal=causal))
        self.recording_id = next(records).started.recording
        # The stream carries the recording's profile. This script has no use for the records, so a thread reads and
        # discards them to keep them from piling up in the daemon.
        self.reader = threading.Thread(target=deque, args=(records, 0))
        self.reader.start()

    def candidates(self) -> list[str]:
        request = api.CandidatesRequest(recording=self.recording_id)
        reply: api.CandidatesResponse = self.stub.Candidates(request, timeout=TIMEOUT_SECONDS)
        return [entry.code for entry in reply.candidates]

    def measure_gain(self, code: str, speedup: int, seconds: float) -> api.ExperimentResponse.Gain:
        request = api.ExperimentRequest(
            recording=self.recording_id, code=code, speedup=speedup, duration_ns=int(seconds * 1e9)
        )
        reply: api.ExperimentResponse = self.stub.Experiment(request, timeout=seconds + TIMEOUT_SECONDS)
        if not reply.gains:
            sys.exit("the program made too little progress; give more --seconds")
        gain = reply.gains[0]
        print(f"{speedup:3}% faster: {gain.gain:+5.1f}% ({gain.low:+.1f} to {gain.high:+.1f})", flush=True)
        return gain

    def close(self) -> None:
        self.stub.Stop(api.StopRequest(recording=self.recording_id), timeout=TIMEOUT_SECONDS)
        self.reader.join()


def level_off(recording: ScriptedRecording, code: str, seconds: float) -> str:
    at_full_speedup = recording.measure_gain(code, 100, seconds)
    if at_full_speedup.low <= 0:
        return f"{code} gains nothing that can be told from noise"
    below, above = 0, 100
    while above - below > RESOLUTION_PERCENT:
        middle = (below + above) // 2
        if recording.measure_gain(code, middle, seconds).gain >= LEVEL_SHARE * at_full_speedup.gain:
            above = middle
        else:
            below = middle
    return f"{code} levels off at about {above}% faster, with a gain of about {at_full_speedup.gain:.0f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description="Finds where the gain of a function levels off.")
    parser.add_argument("pid", type=int)
    parser.add_argument("function", nargs="?", help="by default, the one with the most samples")
    parser.add_argument("--progress", action="append", default=[], metavar="POINT")
    parser.add_argument("--seconds", type=float, default=2, help="for each experiment")
    parser.add_argument("--socket", default=os.environ.get("RPROFD_SOCKET", "/run/rprofd.sock"))
    arguments = parser.parse_args()

    # By default grpcio sends the socket's path as the authority, which HTTP/2 does not allow.
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{arguments.socket}", options) as channel:
        try:
            recording = ScriptedRecording(channel, arguments.pid, arguments.progress)
            try:
                print(level_off(recording, arguments.function or recording.candidates()[0], arguments.seconds))
            finally:
                recording.close()
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
