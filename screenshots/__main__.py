"""Remakes screenshots/: records every screen that this machine can, and draws them all.

Screens of real jobs need what tests/gpu/check.sh needs. Without a GPU their last recordings are
drawn.
"""

from screenshots import fleet, past, record, render
from tests.gpu.rig import has_gpu, pytorch_traces_safely

fleet.main()
past.main()
record.view_finding(render.HERE / "screens")
if has_gpu():
    for part in (
        "screens",
        "counter-screens",
        "why-screens",
        "walk",
        *["kineto-screens"] * pytorch_traces_safely(),
    ):
        record.record(part, render.HERE / "screens")
else:
    print("There is no GPU, so the screens of real jobs are drawn as they were last recorded.")
render.main()
