"""Reads and writes profile files. `proto/src/file.rs` describes their format."""

from __future__ import annotations

import os
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, cast
from zlib import crc32

from google.protobuf.message import DecodeError

from rprofd.errors import ProfileError
from rprofd.v1 import record_pb2
from rprofd.v1.record_pb2 import Record

_MAGIC = b"RPROF\r\n\0"
_VERSION = 1
_FILE_HEADER = struct.Struct("<8sI")
# The length of a record, the checksum of that length, and the checksum of the record.
_FRAME_HEADER = struct.Struct("<III")
_MAX_RECORD_LENGTH = 64 << 20


@dataclass(frozen=True)
class Profile:
    """The records of a recording, in the order in which they were made. `record.proto` describes them."""

    records: list[Record]

    @property
    def is_complete(self) -> bool:
        """Whether the recording ended in order. One that was cut short still has all its records up to then."""
        return any(record.HasField("finished") for record in self.records)

    @property
    def warnings(self) -> list[record_pb2.Warning]:
        """The daemon's warnings. A report adds those that follow from its analysis."""
        found = [record.warning for record in self.records if record.HasField("warning")]
        # In the generated annotations, type checkers take the name `Warning` for Python's own.
        return cast("list[record_pb2.Warning]", found)

    @property
    def experiments(self) -> list[record_pb2.Experiment]:
        """The experiments and baselines of a causal recording."""
        return [record.experiment for record in self.records if record.HasField("experiment")]

    def samples_by_function(self) -> Counter[str]:
        """Counts the CPU samples by the name of their innermost function."""
        functions: dict[int, str] = {}
        innermost: dict[int, str] = {}
        counts: Counter[str] = Counter()
        for samples in (record.samples for record in self.records):
            functions.update((function.id, function.name) for function in samples.functions)
            innermost.update((stack.id, functions.get(stack.function, "[unknown]")) for stack in samples.stacks)
            counts.update(innermost.get(stack, "[unknown]") for thread in samples.threads for stack in thread.stacks)
        return counts


def read_profile(path: str | os.PathLike[str]) -> Profile:
    """Reads a profile into memory. A file that ends inside a record gives the records before that one."""
    with open(path, "rb") as file:
        return Profile(list(read_records(file, os.fspath(path))))


def read_records(file: IO[bytes], name: str = "the profile") -> Iterator[Record]:
    """Yields the records of an open profile one by one. `name` is what errors call the file."""
    header = file.read(_FILE_HEADER.size)
    if len(header) < _FILE_HEADER.size or not header.startswith(_MAGIC):
        raise ProfileError(f"{name} is not an rprofd profile")
    if (version := _FILE_HEADER.unpack(header)[1]) != _VERSION:
        raise ProfileError(f"{name} has format version {version}, and this package reads version {_VERSION}")
    offset = len(header)
    while len(header := file.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
        damaged = ProfileError(f"{name} is damaged at byte {offset}")
        length, length_checksum, checksum = _FRAME_HEADER.unpack(header)
        if crc32(header[:4]) != length_checksum or length > _MAX_RECORD_LENGTH:
            # After a power cut, a file may end in blocks that were reserved and never written.
            if any(header) or any(any(block) for block in iter(lambda: file.read(1 << 16), b"")):
                raise damaged
            return
        if len(body := file.read(length)) < length:
            return
        if crc32(body) != checksum:
            raise damaged
        try:
            record = Record.FromString(body)
        except DecodeError:
            raise damaged from None
        yield record
        offset += len(header) + length


class ProfileWriter:
    """Writes a profile, one record at a time. The file can be read at any moment."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.write(_FILE_HEADER.pack(_MAGIC, _VERSION))

    def write(self, record: Record) -> None:
        body = record.SerializeToString()
        self._file.write(_FRAME_HEADER.pack(len(body), crc32(struct.pack("<I", len(body))), crc32(body)) + body)
        self._file.flush()
