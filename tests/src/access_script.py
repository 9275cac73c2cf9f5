"""Calls `List` as a script would, and prints one line for each attempt: `OK`, or the status and its message.

Usage: access_script.py ADDRESS PID ATTEMPT...

An attempt says what is passed as proof for PID: `nothing`, `memory`, `read-only`, `own-memory`, `other-file` or `closed`.
With `earlier-child` and `later-child`, nothing is passed, and the target is a child that was started before or after
the connection was made. With `stale`, the target is an earlier child whose memory was opened before it exec'd.
"""

import os
import subprocess
import sys

import grpc
from rprofd.v1 import profiler_pb2, profiler_pb2_grpc

UNUSED_DESCRIPTOR = 900


def start_child() -> subprocess.Popen[bytes]:
    """Starts a shell that execs after its first line of input, and exits with the input."""
    script = "echo; read line; exec sh -c 'echo; read line'"
    child = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert child.stdout and child.stdout.readline()
    return child


def main() -> None:
    address, pid, *attempts = sys.argv[1:]
    files = {
        "memory": (f"/proc/{pid}/mem", os.O_RDWR),
        "read-only": (f"/proc/{pid}/mem", os.O_RDONLY),
        "own-memory": ("/proc/self/mem", os.O_RDWR),
        "other-file": (f"/proc/{pid}/comm", os.O_RDWR),
    }
    children = {attempt: start_child() for attempt in attempts if attempt in ("earlier-child", "stale")}
    options = [("grpc.enable_http_proxy", 0)]
    client = profiler_pb2_grpc.ProfilerStub(grpc.insecure_channel(address, options))
    client.Clock(profiler_pb2.ClockRequest())
    for attempt in attempts:
        if attempt == "later-child":
            children[attempt] = start_child()
        request = profiler_pb2.ListRequest(pid=children[attempt].pid if attempt in children else int(pid))
        if attempt in files:
            request.memory_descriptors[request.pid] = os.open(*files[attempt])
        elif attempt == "closed":
            request.memory_descriptors[request.pid] = UNUSED_DESCRIPTOR
        elif attempt == "stale":
            request.memory_descriptors[request.pid] = os.open(f"/proc/{request.pid}/mem", os.O_RDWR)
            child = children[attempt]
            assert child.stdin and child.stdout and child.stdin.write(b"\n") and child.stdout.readline()
        try:
            client.List(request)
            print("OK")
        except grpc.RpcError as error:
            print(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
