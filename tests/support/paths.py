"""The checkout's root, and the folder of recorded test files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
