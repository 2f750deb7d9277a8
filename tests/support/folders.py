"""Summarises what a folder of saved captures holds."""

from gputop.formats.chrome.saved import load_capture
from gputop.formats.recognise import is_capture


def contents(folder):
    """For each file, the number of kernels if it is a capture, and else its bytes."""
    return {
        path.name: len(load_capture(path)) if is_capture(path) else path.read_bytes()
        for path in folder.iterdir()
    }
