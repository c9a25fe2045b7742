"""Makes the pictures in this folder by running mica in tmux and drawing what the terminal holds.

Needs tmux, the DejaVu fonts and `pip install pillow`. Usage: capture.py MICA [OPTION...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Color = tuple[int, int, int]

HERE = Path(__file__).resolve().parent
FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, MARGIN = 20, 12, 23, 14
# The imagined terminal's own colours, which the `terminal` theme uses.
FOREGROUND, BACKGROUND = (208, 210, 214), (24, 25, 28)
BASIC = "18191c e06c6c 8cc27a dcbb6c 6ca6ec c08ce0 62bfc4 d0d2d6"


@dataclass(frozen=True)
class Pen:
    fg: Color = FOREGROUND
    bg: Color = BACKGROUND
    attributes: frozenset[int] = frozenset()

    def after(self, codes: list[int]) -> "Pen":
        """The pen once an SGR sequence with these codes has been applied."""
        pen = self
        while codes:
            code = codes.pop(0)
            side = "bg" if code // 10 in (4, 10) else "fg"
            if code == 0:
                pen = Pen()
            elif code < 10:
                pen = replace(pen, attributes=pen.attributes | {code})
            elif code in (38, 48):
                pen = replace(pen, **{side: tuple(codes[1:4])})
                del codes[:4]
            elif code in (39, 49):
                pen = replace(pen, **{side: getattr(Pen(), side)})
            else:
                pen = replace(pen, **{side: tuple(bytes.fromhex(BASIC.split()[code % 10]))})
        return pen


def cells(screen: str) -> Iterator[tuple[int, int, str, Pen]]:
    pen = Pen()
    for y, line in enumerate(screen.splitlines()):
        x = 0
        for codes, character in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if character:
                yield x, y, character, pen
                x += 2 if unicodedata.east_asian_width(character) in "WF" else 1
            else:
                pen = pen.after([int(code or 0) for code in codes.split(";")])


@cache
def font(bold: bool, italic: bool, braille: bool) -> ImageFont.FreeTypeFont:
    style = "Bold" * bold + "Oblique" * italic
    name = "DejaVuSans" if braille else f"DejaVuSansMono-{style}".rstrip("-")
    return ImageFont.truetype(f"{name}.ttf", FONT_SIZE)


def picture(screen: str, columns: int, rows: int) -> Image.Image:
    drawn = list(cells(screen))
    size = (columns * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, drawn[0][3].bg)
    draw = ImageDraw.Draw(image)
    glyphs = []
    for x, y, character, pen in drawn:
        fg, bg = (pen.bg, pen.fg) if 7 in pen.attributes else (pen.fg, pen.bg)
        if 2 in pen.attributes:
            fg = tuple((3 * ink + 2 * paper) // 5 for ink, paper in zip(fg, bg, strict=True))
        left, top = MARGIN + x * CELL_WIDTH, MARGIN + y * CELL_HEIGHT
        draw.rectangle((left, top, left + CELL_WIDTH - 1, top + CELL_HEIGHT - 1), bg)
        face = font(1 in pen.attributes, 3 in pen.attributes, "⠀" <= character <= "⣿")
        marks = character + "_" * (4 in pen.attributes)
        glyphs += [((left, top), mark, fg, face) for mark in marks]
    for glyph in glyphs:
        draw.text(*glyph)
    return image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


class Terminal:
    """mica in a tmux server of its own, with fresh settings and chats."""

    def __init__(self, command: list[str]) -> None:
        self.home = Path(tempfile.mkdtemp())
        work = shutil.copytree(HERE.parents[1] / "tests/cases/workspace", self.home / "work")
        homes = [f"XDG_{kind}_HOME={self.home}" for kind in ("CONFIG", "DATA")]
        self.size = (80, 24)
        self.tmux("new", "-d", "-c", str(work), "env", "COLORTERM=truecolor", *homes, *command)

    def tmux(self, *arguments: str) -> str:
        server = ["tmux", "-u", "-f", os.devnull, "-S", str(self.home / "socket")]
        return subprocess.check_output([*server, *arguments], text=True)

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)
        time.sleep(0.3)

    def enter(self, text: str) -> None:
        self.press("-l", text)
        self.press("Enter")

    def wait(self, wanted: str) -> None:
        deadline = time.monotonic() + 600
        while not re.search(wanted, screen := self.tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"no {wanted!r} in\n{screen}")
            time.sleep(0.5)

    def ask(self, question: str) -> None:
        self.enter(question)
        self.wait("Ask anything")

    def resize(self, columns: int, rows: int) -> None:
        self.size = (columns, rows)
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))
        time.sleep(0.3)

    def picture(self) -> Image.Image:
        return picture(self.tmux("capture-pane", "-p", "-e", "-N"), *self.size)

    def close(self) -> None:
        self.tmux("kill-server")
        time.sleep(0.5)
        shutil.rmtree(self.home)


def save_in_both_themes(terminal: Terminal, name: str) -> None:
    for theme in ("dark", "light"):
        terminal.enter(f"/theme {theme}")
        terminal.wait("tok/s")
        terminal.picture().save(HERE / f"{name}-{theme}.png", optimize=True)


def main() -> None:
    terminal = Terminal([str(Path(sys.argv[1]).resolve()), "--temperature", "0", *sys.argv[2:]])
    try:
        terminal.resize(80, 24)
        terminal.wait("Ask anything")
        terminal.ask("Read settings.toml. Which port does the server use? Answer in one sentence.")
        save_in_both_themes(terminal, "narrow")
        terminal.resize(132, 38)
        terminal.ask(
            "Briefly: the formula for a sphere's volume, a Python function for it, "
            "and a table of its symbols."
        )
        save_in_both_themes(terminal, "wide")
    finally:
        terminal.close()


if __name__ == "__main__":
    main()
