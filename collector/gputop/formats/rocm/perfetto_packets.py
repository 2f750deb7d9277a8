"""Cuts a Perfetto trace into its packets, which takes no protobuf library."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from gputop.formats.damage import Damage
from gputop.formats.source import InputFile

MAX_PACKET_BYTES = 64 << 20
_PACKET_TAG = 0x0A  # the tag before each
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
# A sequence id, an event, a track and compressed packets. An XLA profile has none of these tags.
_PERFETTO_TAGS = {
    10 << 3 | _VARINT,
    *(number << 3 | _LENGTH_DELIMITED for number in (11, 60, 50, 133)),
}


def _read_varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Return a varint and its end. Raise IndexError if it is cut off, ValueError if it is none."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError


def _iter_tags(data: bytes, at: int, end: int) -> Iterator[int]:
    while at < min(end, len(data)):
        tag, at = _read_varint(data, at)
        yield tag
        if tag & 7 in (_VARINT, _LENGTH_DELIMITED):
            size, at = _read_varint(data, at)
            at += size if tag & 7 == _LENGTH_DELIMITED else 0
        else:
            at += {_FIXED_64: 8, _FIXED_32: 4}[tag & 7]
    if at > end:
        raise ValueError


def recognises(source: InputFile) -> bool:
    """Return whether one of the first packets has a field that only Perfetto's have."""
    head = source.head
    at = 0
    if head[:256].isascii() and min(head[:256], default=0) >= ord("\t"):
        return False  # text, whose first line may be empty
    with suppress(LookupError, ValueError):  # it is not protobuf
        for _ in range(8):
            if head[at] != _PACKET_TAG:
                break
            size, at = _read_varint(head, at + 1)
            if _PERFETTO_TAGS & set(_iter_tags(head, at, at + size)):
                return True
            at += size
    return False


def iter_packets(source: InputFile, blocks: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for block in blocks:
        held += block
        at = 0
        try:
            while held[at] == _PACKET_TAG:
                size, start = _read_varint(held, at + 1)
                if size > MAX_PACKET_BYTES:
                    break
                if start + size > len(held):
                    raise IndexError
                at = start + size
                yield bytes(held[start:at])
        except IndexError:  # the packet goes on in the next block
            del held[:at]
            continue
        except ValueError:
            pass
        break
    source.damage[Damage.CUT_OFF] += bool(held)
