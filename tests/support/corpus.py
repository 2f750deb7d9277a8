"""The public traces, which are not part of the project."""

import os
from pathlib import Path

import pytest

from tests.fakes.machine import ROOT

TRACES = Path(os.environ.get("GPUTOP_CORPUS") or ROOT.parent / "shared", "traces")
needs_corpus = pytest.mark.skipif(not TRACES.is_dir(), reason="GPUTOP_CORPUS names no traces")
