"""The exceptions of this package."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc


class Error(Exception):
    """The base of all exceptions of this package."""


class ProfileError(Error):
    """A file is no profile, or is damaged."""


class RequestError(Error):
    """The daemon has refused a request, or cannot be reached. `code` is the gRPC status."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(f"{code.name}: {message}")
        self.code = code


@contextmanager
def request_errors() -> Iterator[None]:
    """Turns a failed gRPC call into a `RequestError`."""
    try:
        yield
    except grpc.RpcError as error:
        raise RequestError(error.code(), error.details() or "") from None
