"""Remakes screenshots/: records every screen that this machine can, and draws them all.

Three screens are of live jobs, and need what tests/gpu/check.sh needs. Without a GPU their last
recordings are drawn.
"""

from screenshots import demo, fleet, record, render
from tests.gpu.rig import has_gpu, pytorch_traces_safely

fleet.main()
demo.main()
if has_gpu():
    for part in ("counter-screens", "why-screens", *["kineto-screens"] * pytorch_traces_safely()):
        record.record(part, demo.SCREENS)
else:
    print("There is no GPU, so the screens of live jobs are drawn as they were last recorded.")
render.main()
