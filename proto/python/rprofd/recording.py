"""A recording that is under way."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import grpc

from rprofd.errors import RequestError, request_errors
from rprofd.profile import Profile, ProfileWriter, read_profile
from rprofd.v1 import profiler_pb2 as api
from rprofd.v1.profiler_pb2_grpc import ProfilerStub
from rprofd.v1.record_pb2 import Record

if TYPE_CHECKING:
    from typing_extensions import Self


class Recording:
    """A recording, as `Daemon.record` starts it. The end of a `with` block stops it.

    A thread receives the records as they are made, so that they do not pile up in the daemon. It writes them to
    `output`, or else keeps them in memory.
    """

    def __init__(self, stub: ProfilerStub, request: api.RecordRequest, output: str | os.PathLike[str] | None) -> None:
        self._stub = stub
        self._output = output and os.path.abspath(output)
        self._records: list[Record] = []
        self._failure: Exception | None = None
        stream = stub.Record(request)
        with ExitStack() as resources, request_errors():
            # Cancelling the stream ends the recording, whatever has gone wrong on this side.
            resources.callback(stream.cancel)
            first: Record = next(stream)
            # A request that the daemon refuses leaves an earlier file as it was.
            file = resources.enter_context(open(output, "wb")) if output else None
            self._keep = ProfileWriter(file).write if file else self._records.append
            self._keep(first)
            self._receiver = threading.Thread(target=self._receive, args=(stream, resources.pop_all()), daemon=True)
        self.id: int = first.started.recording
        self._receiver.start()

    def _receive(self, stream: Iterator[Record], resources: ExitStack) -> None:
        try:
            with resources, request_errors():
                for record in stream:
                    self._keep(record)
        except (RequestError, OSError) as error:
            self._failure = error

    def candidates(self, timeout: float | None = 60) -> list[api.CandidatesResponse.Entry]:
        """Lists the code that a scripted recording can experiment on, with the most sampled first.

        Waits for up to `timeout` seconds until the target has been seen to make progress.
        """
        with request_errors():
            return list(self._stub.Candidates(api.CandidatesRequest(recording=self.id), timeout=timeout).candidates)

    def experiment(
        self, code: str, speedup: int, seconds: float = 1, timeout: float | None = None
    ) -> api.ExperimentResponse:
        """Measures, in a scripted recording, what making `code` faster by `speedup` percent would gain.

        The reply has a gain for each progress point that was visited often enough. Repeating an experiment narrows
        its interval. The call is given up after `timeout` seconds, which by default is a minute more than `seconds`.
        """
        request = api.ExperimentRequest(recording=self.id, code=code, speedup=speedup, duration_ns=int(seconds * 1e9))
        with request_errors():
            reply: api.ExperimentResponse = self._stub.Experiment(request, timeout=timeout or seconds + 60)
        return reply

    def wait(self) -> None:
        """Waits until the recording has ended by itself, and raises the error that ended it, if any."""
        self._receiver.join()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Ends the recording unless it has ended, and waits for its last records."""
        try:
            if self._receiver.is_alive():
                with request_errors():
                    self._stub.Stop(api.StopRequest(recording=self.id))
        except RequestError as error:
            # The daemon forgets a recording as soon as it has ended.
            if error.code != grpc.StatusCode.NOT_FOUND:
                raise
        self.wait()

    def profile(self) -> Profile:
        """The records so far."""
        return read_profile(self._output) if self._output else Profile(list(self._records))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
