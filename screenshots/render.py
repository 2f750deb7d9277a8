"""Draws each recorded screen in screenshots/screens as a picture. Needs DejaVu Sans Mono."""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text

Colour = tuple[int, ...]

HERE = Path(__file__).parent
WIDTH, HEIGHT, MARGIN = 12, 24, 14
_NORMAL = ["1b1d23", "d9585f", "6fbf73", "dcb45a", "4f7fd9", "b067c9", "4fb8c4", "c8ccd4"]
_BRIGHT = ["5c6370", "ff8a8f", "a5e3a0", "f5dc8c", "8fb4ff", "dda3f0", "95e4ea", "ffffff"]


def _rgb(text: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(text)
    return red, green, blue


DARK = TerminalTheme(_rgb("14161b"), _rgb("d8dce4"), [*map(_rgb, _NORMAL)], [*map(_rgb, _BRIGHT)])


def _colours(style: Style, theme: TerminalTheme) -> tuple[Colour, Colour]:
    ink = style.color.get_truecolor(theme) if style.color else theme.foreground_color
    paper = style.bgcolor.get_truecolor(theme, False) if style.bgcolor else theme.background_color
    front: Colour = (
        tuple((a + b) // 2 for a, b in zip(ink, paper, strict=True)) if style.dim else ink
    )
    return (paper, front) if style.reverse else (front, paper)


def _block(character: str) -> tuple[float, float, float, float] | None:
    """The part of a cell that a block fills, so that neighbours join as in a terminal."""
    if character in "▁▂▃▄▅▆▇█":
        return 0, 1 - (ord(character) - 0x2580) / 8, 1, 1
    return {"▏": (0, 0, 1 / 8, 1), "▖": (0, 0.5, 0.5, 1)}.get(character)


def picture(screen: str, theme: TerminalTheme = DARK) -> Image.Image:
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", 20) for face in ("", "-Bold")]
    lines = Text.from_ansi(screen.removesuffix("\n")).split(allow_blank=True)
    size = max(line.cell_len for line in lines) * WIDTH, len(lines) * HEIGHT
    image = Image.new("RGB", (size[0] + 2 * MARGIN, size[1] + 2 * MARGIN), theme.background_color)
    canvas, console = ImageDraw.Draw(image), Console()
    for row, line in enumerate(lines):
        x, y = MARGIN, MARGIN + row * HEIGHT
        for text, found, _ in line.render(console):
            style = found or Style()
            front, back = _colours(style, theme)
            canvas.rectangle((x, y, x + cell_len(text) * WIDTH, y + HEIGHT - 1), back)
            for character in text:
                if box := _block(character):
                    right = x + max(1, box[2] * WIDTH) - 1
                    canvas.rectangle((x, y + box[1] * HEIGHT, right, y + HEIGHT - 1), front)
                else:
                    canvas.text((x, y), character, front, fonts[bool(style.bold)])
                x += cell_len(character) * WIDTH
    return image


def main() -> None:
    for path in map(Path, sys.argv[1:]) if sys.argv[1:] else (HERE / "screens").glob("*.ansi"):
        folder = path.parent if sys.argv[1:] else HERE
        image = picture(path.read_text(encoding="utf-8")).quantize(255, Image.Quantize.MAXCOVERAGE)
        image.save(folder / f"{path.stem}.png", optimize=True)


if __name__ == "__main__":
    main()
