"""Only what changed is drawn and sent, and the terminal ends up as a full repaint leaves it."""

import fcntl
import struct
import termios

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gputop.model.metrics import GPU_METRICS
from gputop.model.snapshot import Event
from gputop_tui.charts import CAPTURE_MARK, Chart, draw_sparkline
from gputop_tui.drawing.text import BOLD, PLAIN, TextLine
from gputop_tui.past import HistoryView
from gputop_tui.widgets.pane import _changed_width
from tests.fakes.host import snapshot_at
from tests.fakes.machine import wait_for
from tests.integration.tui.test_terminal import Terminal

PARTS = st.lists(
    st.tuples(st.text("a ▆界", max_size=4), st.sampled_from([PLAIN, BOLD])), max_size=4
)


def cells_of(line):
    pairs = [(c, style) for text, style, _ in line.segments for c in text.replace("界", "<>")]
    return pairs + [(" ", PLAIN)] * (100 - len(pairs))


@given(PARTS, PARTS, PARTS)
def test_what_is_left_unsent_has_not_changed(one, other, shared):
    before, after = TextLine().add_all(one + shared), TextLine().add_all(other + shared)
    end = _changed_width(before, after, 100)
    assert cells_of(before)[end:] == cells_of(after)[end:]


def test_the_end_of_a_row_is_left_unsent():
    assert _changed_width(TextLine("7 12% train.py"), TextLine("7 96% train.py"), 100) == 4


def test_a_small_graph_moves_every_third_sample_and_at_once_for_a_capture():
    past, drawn = HistoryView(1.0), []

    def show(second, **changes):
        past.add(snapshot := replace(snapshot_at(second, 1, 1), **changes))
        past.snapshot, subject = snapshot, (past, snapshot.gpus[0], GPU_METRICS[0], 30)
        return draw_sparkline(*subject, 0), Chart(*subject).rows(1)[0]

    for second in range(22):
        line, fresh = show(second)
        if not (drawn and line is drawn[-1]):
            assert line.segments == fresh.segments
        drawn.append(line)
    assert len(set(drawn[:4])) == 4  # a new screen fills at once
    assert len(set(drawn[10:22])) in (4, 5)
    for second in range(22, 25):
        line, fresh = show(second, events=(Event(past.snapshot.time + 1, "capture", "info", ""),))
        assert line.segments == fresh.segments
        assert CAPTURE_MARK in "".join(segment.text for segment in line.segments)


def test_the_terminal_shows_what_a_full_repaint_would(machine):
    jobs = [machine.job("界" * number) for number in range(3)]
    jobs[0].order("train")
    pids = ",".join(str(job.pid) for job in jobs)
    terminal = Terminal(machine, "-i", "0.1", "-p", pids, STAND_IN_LIVELY="1")
    for keys, text in (
        ("", "./job 界界"),
        ("c", "Attach to process"),
        ("y", "Saved "),
        ("++nn?", "esc close"),
        ("\r", "Saved "),
        ("H", "Load"),
        ("\x1b", "Saved "),
    ):
        terminal.type(keys)
        terminal.sees(text)
        wait_for(lambda keys=keys: keys != "\r" or "esc close" not in terminal.read())
    figures = set()  # which move every second
    wait_for(lambda: figures.add(terminal.read().split("\n")[2][:50]) or len(figures) > 2)
    terminal.type(" ")
    terminal.sees("PAUSED")

    def looks():
        """A blank's ink does not show."""
        terminal.read()
        rows = (terminal.screen.buffer[y] for y in range(30))
        cells = (row[x] for row in rows for x in range(100))
        return [c if c.data != " " or c.reverse else c.bg for c in cells]

    def resize(rows):
        fcntl.ioctl(terminal.slave, termios.TIOCSWINSZ, struct.pack("4H", rows, 100, 0, 0))

    patched = looks()
    resize(29)
    wait_for(lambda: looks() != patched and "q quit" in terminal.screen.display[28])
    terminal.screen.reset()
    resize(30)
    wait_for(lambda: looks() == patched)
