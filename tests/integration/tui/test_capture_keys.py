"""Key presses, through the real socket and agent."""

from gputop.formats.chrome.saved import load_capture
from gputop.sources.processes import table


def attached(job):
    return "gputop-agent" in job.threads().values()


async def test_c_asks_once_then_shows_and_saves_the_timeline(machine, watching, tmp_path):
    job = machine.job()
    job.order("train")
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("c")
        assert "stays until the job ends" in await user.sees(f"Attach to process {job.pid}?")
        await user.press("n")
        await user.sees("Attach to", present=False)
        assert not attached(job)

        await user.press("c", "y")
        screen = await user.sees("Saved")
        for text in (
            "overview",
            "stream 7",
            "stream 9",
            "copies",
            "gemm",
            "grid 4×16×32",
            "step 2 ms",
        ):
            assert text in screen
        (file,) = (tmp_path / "data/gputop/captures").iterdir()
        assert user.app.saved == [str(file)]
        assert len(load_capture(file)) == len(user.view.trace)

        await user.press("c")
        await user.sees("[2/2]")
        await user.press("[")
        await user.sees("[1/2]")
    job.finish()


async def test_the_screen_stays_live_in_a_capture_and_esc_cancels(machine, watching):
    job = machine.job()
    job.order("loader")  # holds the attach up
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("c", "y")
        await user.sees("Attaching")
        machine.set("utilization", 17)
        assert "Attaching" in await user.sees("17%")
        await user.press("c")
        await user.sees("A capture is running")
        await user.press("escape")
        await user.sees("Choose a process and press c")
    job.order("")
    job.finish()


async def test_a_refusal_shows_its_reason_and_fix(machine, watching):
    job = machine.job(FAKE_CUPTI_SUBSCRIBE="39")
    async with watching(job, size=(80, 24)) as user:
        await user.sees("./job")
        await user.press("c", "enter")
        assert "that profiler's trace" in await user.sees("Another profiler is at work")
        await user.press("escape")
        await user.sees("Another profiler", present=False)


async def test_a_capture_that_cannot_be_saved_is_still_shown(machine, watching, tmp_path):
    (tmp_path / "data").write_text("")
    job = machine.job()
    job.order("train")
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("c", "y")
        await user.sees("Not saved")
        assert "gemm" in await user.sees("Cannot write")


async def test_readonly_and_unverified_pids_are_never_attached_to(machine, watching):
    job, ended = machine.job(), machine.job()
    ended.finish()
    machine.job().finish()  # in a container, a lone unknown pid is matched with any unlisted job
    async with watching(job, readonly=True) as user:
        await user.sees("./job")
        await user.press("c")
        await user.sees("started with --readonly")
    assert not attached(job)
    async with watching(ended) as user:
        await user.sees(str(ended.pid))
        # The first sample may be from before its end, or from while it was a zombie.
        await user.sees(
            table.OUTSIDE_CONTAINER_NOTE if table.is_in_container() else table.GONE_NOTE
        )
        await user.press("c")
        await user.sees("names no process here")


async def test_a_hostile_command_line_and_kernel_name_are_text(machine, watching):
    job = machine.job("[/data]", "[bold]\x1b[2J", "模型", "\udcff")
    command = "./job [/data] [bold]\\x1b[2J 模型 \\xff"
    async with watching(job) as user:
        await user.sees(command)
        await user.press("enter")
        assert (await user.sees(f"Process {job.pid}")).count(command) >= 1
        await user.press("escape", "c")
        await user.sees("Attach to")
        await user.press("y")
        await user.sees("Recording")
        job.order("named [/k]\x1b模")
        await user.sees("[/k]\\x1b模")
        await user.press("enter")
        assert "\x1b" not in await user.sees("Full name")
