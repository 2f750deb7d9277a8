import pytest

from gputop.linux.files import FileTooLargeError, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_gives_the_encoding_and_is_dropped(tmp_path, encoding):
    (tmp_path / "t").write_text("\ufeffnœud", encoding)
    assert read_text(tmp_path / "t", 1 << 10) == "nœud"


def test_bytes_that_are_not_utf_8_are_replaced_unless_it_is_strict(tmp_path):
    (tmp_path / "t").write_bytes("é".encode() + b"\xff")
    assert read_text(tmp_path / "t", 1 << 10) == "é\ufffd"
    with pytest.raises(UnicodeDecodeError):
        read_text(tmp_path / "t", 1 << 10, errors="strict")


@pytest.mark.parametrize(("limit", "size"), [(64 << 10, "64 KiB"), (1 << 20, "1 MiB")])
def test_a_file_over_the_limit_is_refused(tmp_path, limit, size):
    (tmp_path / "t").write_bytes(b"a" * limit)
    assert len(read_text(tmp_path / "t", limit)) == limit
    (tmp_path / "t").write_bytes(b"a" * (limit + 1))
    with pytest.raises(FileTooLargeError, match=f"it is over {size}"):
        read_text(tmp_path / "t", limit)
