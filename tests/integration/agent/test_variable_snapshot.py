"""The agent's search of a library's variables, in a program of its own."""

import subprocess

from tests.fakes.machine import ROOT

SOURCE = ROOT / "collector/agent/coexist/variable_snapshot"
PROGRAM = f"""
#include <stdio.h>
#include "{SOURCE}.h"

int main(void)
{{
    const char *code = (const char *)main;
    printf("%d %d", snapshot_take(code) != NULL, snapshot_take(code + (1 << 20)) != NULL);
}}
"""


def test_an_address_between_an_objects_segments_is_not_its_own(tmp_path):
    """An old loader's segments lie 2 MiB apart, and the kernel puts other libraries there."""
    (tmp_path / "main.c").write_text(PROGRAM)
    command = ["gcc", "main.c", f"{SOURCE}.c", "-Wl,-z,max-page-size=0x200000", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True) == "1 0"
