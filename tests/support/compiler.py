"""Has the C compiler check claims about headers."""

import subprocess

from tests.fakes.machine import CC


def assert_claims(folder, headers, claims, *flags):
    (folder / "check.c").write_text(
        "".join(f'#include "{name}"\n' for name in headers)
        + "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    )
    command = [*CC, *flags, "-c", "check.c", "-o", "check.o"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
