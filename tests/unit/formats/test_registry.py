"""A reader is found by its file alone."""

import sys

import pytest

from gputop import formats
from gputop.formats import registry
from gputop.formats.file import read_file
from tests.support.profiler_files import events, write_tables, written

READ = """
from gputop.formats.builder import TraceBuilder
from gputop.formats.registry import FileReader
from gputop.formats.sqlite import SchemaReader

def build(source):
    builder = TraceBuilder(source)
    builder.add(start=[10], end=[15], kind=0, name=builder.intern_name("k"))
    return builder
"""


@pytest.fixture
def add_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    registry._declared_readers.cache_clear()
    yield lambda reader: written(tmp_path / "toy.py", f"{READ}\nREADER = {reader}\n")
    registry._declared_readers.cache_clear()
    del sys.modules["gputop.formats.toy"], formats.toy


def test_a_new_kind_of_json_is_read_ahead_of_chromes(tmp_path, add_reader):
    add_reader("""FileReader("toy", lambda source: b'"toy"' in source.head, build)""")
    (trace,) = read_file(written(tmp_path / "t", '{"toy": 1}'))
    assert events(trace) == [(10, 15, "k")]


def test_a_new_sqlite_schema_is_read(tmp_path, add_reader):
    add_reader('SchemaReader("toy", lambda db: "toy" in db.tables, lambda db: build(db.source))')
    (trace,) = read_file(write_tables(tmp_path / "t", toy=[{"a": 1}]))
    assert events(trace) == [(10, 15, "k")]
