"""Reading the cards of a stand-in sysfs, and changing it."""

import msgspec

from gputop.sources.amdgpu.gpu import find_amd_gpus
from tests.fakes.amdgpu import link, write

HWMON = "hwmon/hwmon2/"


def cards(tree):
    return find_amd_gpus(tree.root, 0, tree.root.parent / "proc")


def gpu(tree):
    return cards(tree)[0].read().gpu


def known(gpu):
    return {k: v for k, v in msgspec.structs.asdict(gpu).items() if v is not None and v != ()}


def rows(card):
    return [(p.pid, p.type, p.gpu_memory_bytes, p.sm_pct) for p in card.read().processes]


def remove(tree, *names):
    for name in names:
        (tree.devices[0] / name).unlink()


def hold(tree, pid, fd, client, node="renderD128", card=0, kfd=False, **fields):
    folder = tree.root.parent / f"proc/{pid}"
    for name, target in {fd: f"/dev/dri/{node}", 99: "/dev/kfd" if kfd else "/dev/null"}.items():
        if not (folder / f"fd/{name}").is_symlink():
            link(folder / f"fd/{name}", target)
    fields = {"driver": "amdgpu", "client_id": client, "pdev": tree.slot(card)} | fields
    lines = (f"drm-{key.replace('_', '-')}:\t{value}" for key, value in fields.items())
    write(folder, {f"fdinfo/{fd}": "pos:\t0\n" + "\n".join(lines)})
