"""Finds the speedup of one function beyond which the program gains nothing more.

    pip install grpcio grpcio-tools
    python3 -m grpc_tools.protoc -I proto --python_out=. --pyi_out=. --grpc_python_out=. proto/rprofd/v1/*.proto
    PYTHONPATH=. python3 proto/examples/level_off.py PID [FUNCTION] [--progress POINT]

Past that speedup something else is the bottleneck, so the gain stays that of 100%. The script measures that gain, and
then halves the range in which the curve reaches it.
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

# A gain counts as level if it is this share of the gain at 100%.
LEVEL = 0.9
# The search ends when the range of speedups is this narrow.
RESOLUTION = 7
# Seconds that a call may take beyond the experiment itself.
PATIENCE = 30


class Lab:
    """A scripted recording of one process."""

    def __init__(self, channel: grpc.Channel, pid: int, progress: list[str]) -> None:
        self.stub = ProfilerStub(channel)
        causal = api.CausalOptions(scripted=True, inclusive=True, progress=progress)
        records: Iterator[Record] = self.stub.Record(api.RecordRequest(pids=[pid], causal=causal))
        self.recording = next(records).started.recording
        # The stream is the recording's profile. This script has no use for it, but must let it flow.
        self.reader = threading.Thread(target=deque, args=(records, 0))
        self.reader.start()

    def candidates(self) -> list[str]:
        request = api.CandidatesRequest(recording=self.recording)
        reply: api.CandidatesResponse = self.stub.Candidates(request, timeout=PATIENCE)
        return [entry.code for entry in reply.candidates]

    def gain(self, code: str, speedup: int, seconds: float) -> api.ExperimentResponse.Gain:
        request = api.ExperimentRequest(
            recording=self.recording, code=code, speedup=speedup, duration_ns=int(seconds * 1e9)
        )
        reply: api.ExperimentResponse = self.stub.Experiment(request, timeout=seconds + PATIENCE)
        if not reply.gains:
            sys.exit("the program made too little progress; give more --seconds")
        gain = reply.gains[0]
        print(f"{speedup:3}% faster: {gain.gain:+5.1f}% ({gain.low:+.1f} to {gain.high:+.1f})", flush=True)
        return gain

    def close(self) -> None:
        self.stub.Stop(api.StopRequest(recording=self.recording), timeout=PATIENCE)
        self.reader.join()


def level_off(lab: Lab, code: str, seconds: float) -> str:
    most = lab.gain(code, 100, seconds)
    if most.low <= 0:
        return f"{code} gains nothing that can be told from noise"
    below, above = 0, 100
    while above - below > RESOLUTION:
        middle = (below + above) // 2
        if lab.gain(code, middle, seconds).gain >= LEVEL * most.gain:
            above = middle
        else:
            below = middle
    return f"{code} levels off at about {above}% faster, with a gain of about {most.gain:.0f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description="Finds where the gain of a function levels off.")
    parser.add_argument("pid", type=int)
    parser.add_argument("function", nargs="?", help="by default, the one with the most samples")
    parser.add_argument("--progress", action="append", default=[], metavar="POINT")
    parser.add_argument("--seconds", type=float, default=2, help="for each experiment")
    parser.add_argument("--socket", default=os.environ.get("RPROFD_SOCKET", "/run/rprofd.sock"))
    arguments = parser.parse_args()

    # Left to itself, grpcio gives the socket's path as the authority, which HTTP/2 does not allow.
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{arguments.socket}", options) as channel:
        try:
            lab = Lab(channel, arguments.pid, arguments.progress)
            try:
                print(level_off(lab, arguments.function or lab.candidates()[0], arguments.seconds))
            finally:
                lab.close()
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
