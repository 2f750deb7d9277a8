import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import containers
from tests.support.nodes import Cluster, missing


@pytest.fixture(scope="module")
def cluster(built):
    containers.need_root()
    if absent := missing():
        pytest.skip(f"needs {', '.join(absent)}")
    with (
        tempfile.TemporaryDirectory(prefix="gputop-test-") as folder,
        closing(Cluster(built, Path(folder))) as cluster,
    ):
        yield cluster
