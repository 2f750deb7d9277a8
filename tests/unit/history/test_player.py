import asyncio

import pytest

from gputop.history.player import RecordingPlayer
from gputop.history.recording import SeekableRecordingReader
from tests.fakes.host import START, recorded

LINES = recorded(2, 3, 5)


async def test_the_player_seeks_pauses_and_speeds_up(tmp_path):
    (tmp_path / "log").write_bytes(recorded(8, 8, 400) + LINES)  # a second run was appended
    player = RecordingPlayer(SeekableRecordingReader(tmp_path / "log"))
    player.pause(True)
    assert (await player.snapshot()).time == START + 1
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(player.snapshot(), 0.15)
    player.seek(359)
    snapshot = await player.snapshot()
    assert (snapshot.time, snapshot.events[-1].kind) == (START + 360, "idle_process")
    track = player.history.track_for(snapshot.gpus[0])
    assert track.series("utilization_pct", snapshot.time, 1, 46)[::45] == [15, 15]
    player.seek(-300)
    snapshot = await player.snapshot()
    assert (snapshot.time, snapshot.events[-1].kind) == (START + 60, "idle_sms")
    player.change_speed(5000)
    player.pause(False)
    while not player.ended:
        snapshot = await player.snapshot()
    assert (snapshot.time, player.speed, player.length_s) == (START + 5, 1024, 404)
    player.recording.close()
