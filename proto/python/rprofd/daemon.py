"""Connects to a daemon, or starts one."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import quote

import grpc

from rprofd.errors import Error
from rprofd.proofs import memory_descriptors
from rprofd.recording import Recording
from rprofd.v1 import profiler_pb2 as api
from rprofd.v1.profiler_pb2_grpc import ProfilerStub

if TYPE_CHECKING:
    from typing_extensions import Self

DEFAULT_SOCKET = "/run/rprofd.sock"
# A record can be far larger than gRPC's default limit of 4 MiB.
_MAX_REPLY_BYTES = 1 << 30
_START_TIMEOUT_SECONDS = 10


class Daemon:
    """A connection to rprofd, over any gRPC channel. `stub` has every method of the API."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel
        self.stub = ProfilerStub(channel)

    def record(
        self,
        pids: int | Iterable[int],
        request: api.RecordRequest | None = None,
        *,
        seconds: float | None = None,
        output: str | os.PathLike[str] | None = None,
    ) -> Recording:
        """Starts to record processes, and returns once they are attached.

        `request` names the collectors and their options. Without one, the recording is causal and scripted: it runs
        only the experiments that `Recording.experiment` asks for. The recording ends after `seconds`, if given.
        `output` is the profile file to write.
        """
        complete = api.RecordRequest(pids=[pids] if isinstance(pids, int) else pids)
        complete.MergeFrom(request or api.RecordRequest(causal=api.CausalOptions(scripted=True)))
        if seconds is not None:
            if seconds <= 0:
                raise ValueError("`seconds` must be above zero")
            complete.duration_ns = max(1, int(seconds * 1e9))
        with memory_descriptors(complete.pids, complete.children) as descriptors:
            complete.memory_descriptors.update(descriptors)
            return Recording(self.stub, complete, output)

    def close(self) -> None:
        """Closes the connection, which ends its recordings."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(path: str | os.PathLike[str] | None = None) -> Daemon:
    """Connects to the daemon's Unix socket: `path`, or else `$RPROFD_SOCKET`, or else that of the system service."""
    path = os.fspath(path or os.environ.get("RPROFD_SOCKET") or DEFAULT_SOCKET)
    # A plain connection is tried first, because gRPC would report its error only at the first call.
    try:
        with socket.socket(socket.AF_UNIX) as trial:
            trial.connect(path)
    except OSError as error:
        is_denied = isinstance(error, PermissionError)
        remedy = "ask to be added to the group rprof" if is_denied else "start one with `sudo rprofd`"
        raise Error(f"cannot reach rprofd on {path}: {error.strerror or error}; {remedy}") from None
    options = [("grpc.max_receive_message_length", _MAX_REPLY_BYTES)]
    return Daemon(grpc.insecure_channel(f"unix:{quote(path)}", options))


@contextmanager
def start_daemon(program: str | os.PathLike[str] = "rprofd") -> Iterator[Daemon]:
    """Runs a private daemon for the length of a `with` block. That takes root."""
    if os.geteuid() != 0:
        raise Error("only root can start a daemon; run this script with sudo, or `connect` to the service")
    with TemporaryDirectory(prefix="rprofd-") as folder:
        path = os.path.join(folder, "socket")
        # The daemon exits when its input closes, so also if this process is killed. In a session of its own it gets no
        # Ctrl-Z from the terminal, so it is never stopped while it has a target paused.
        command = [os.fspath(program), "--socket", path, "--exit-with-stdin", "--log", "error"]
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            raise Error(f"cannot start {os.fspath(program)}: {error.strerror}") from None
        with process, _connect_once_listening(path, process) as daemon:
            yield daemon


def _connect_once_listening(path: str, process: subprocess.Popen[bytes]) -> Daemon:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return connect(path)
        except Error:
            time.sleep(0.005)
    process.kill()
    raise Error("the private rprofd did not start")
