"""The values of `--dcgm`."""

import pytest

from gputop.sources.dcgm.option import validate_dcgm_option


@pytest.mark.parametrize(
    "text",
    [
        *("auto", "off", "watch", "embedded", "node-1.lan:5555", "[::1]:5555", "/run/dcgm.sock"),
        *("http://node", "https://u:p@[::1]:9400/a?b=c"),
    ],
)
def test_choices(text):
    assert validate_dcgm_option(text) == text


@pytest.mark.parametrize(
    "text",
    [
        *("", "on", "node", "node:0", "node:65536", "node:5555\n", "a.sock", "/a\0", "/" * 108),
        *("ftp://node", "http://", "http://[", "http://u:secret@node:x", "http://a b"),
    ],
)
def test_a_wrong_choice_is_told_the_right_ones(text):
    with pytest.raises(ValueError, match=r"auto, off, watch, embedded, .*HOST:PORT") as error:
        validate_dcgm_option(text)
    assert "secret" not in str(error.value)
