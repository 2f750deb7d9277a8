"""Flags of the Kineto route that cannot be used as given."""

import pytest

from gputop.cli.arguments import parse_arguments


@pytest.mark.parametrize(
    "words",
    [
        "capture --iterations 2 -d 1s",
        "capture --iterations 1001",
        "capture --no-lines --shapes",
        "capture --live --stacks",
        "capture --wait 2h",
        "--shapes report x",
        "run --kineto --capture -- true",
        "serve --dyno-remote 10.0.0.0/8",
        "serve --dyno-port 0",
    ],
)
def test_wrong_usage(words):
    with pytest.raises(SystemExit) as raised:
        parse_arguments(words.split())
    assert raised.value.code == 2
