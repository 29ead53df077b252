"""Telling whether two files hold the same weight, mostly without reading either."""

import math
import zlib
from contextlib import suppress

from compiler.base.errors import InputError
from compiler.graph.values import DATA_TYPES
from compiler.pt2.archive import CHUNK_BYTES, Archive
from compiler.pt2.exported import Exported, Stored


def weight_marks(archive: Archive, exported: Exported) -> dict[str, str]:
    """For each weight's path, a text that differs when its content does, if that can be had."""
    marks = {}
    for path, stored in exported.weights.items():
        with suppress(InputError):
            if stored.device != "meta" and (member := archive.member(stored.member)):
                start, end = _extent(stored, member.file_size)
                is_listed = member.CRC and (start, end) == (0, member.file_size)
                checksum = member.CRC if is_listed else _checksum(archive, stored, start, end)
                marks[path] = f"{checksum}:{end - start}:{stored.value.strides}"
    return marks


def _extent(stored: Stored, member_size: int) -> tuple[int, int]:
    """The bytes of its member that a weight lies in. Slices of one tensor share a member."""
    value = stored.value
    if stored.pickled or value.dtype not in DATA_TYPES:
        return 0, member_size
    shape, size = list(map(int, value.shape)), DATA_TYPES[value.dtype].bytes
    count = math.prod(shape)
    if count and value.strides:
        count = 1 + sum((length - 1) * int(step) for length, step in zip(shape, value.strides))
    start = min(max(stored.offset * size, 0), member_size)
    return start, min(start + max(count, 0) * size, member_size)


def _checksum(archive: Archive, stored: Stored, start: int, end: int) -> int:
    if archive.extent(stored.member) is None:  # packed, so it cannot be read in parts
        return zlib.crc32(memoryview(archive.read(stored.member))[start:end])
    checksum, room = 0, memoryview(bytearray(min(end - start, CHUNK_BYTES)))
    for offset in range(start, end, CHUNK_BYTES):
        chunk = room[: end - offset]
        archive.read_into(stored.member, offset, chunk)
        checksum = zlib.crc32(chunk, checksum)
    return checksum
