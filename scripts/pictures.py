#!/usr/bin/env python3
"""Draws the tutorial's pictures from a real run of the command.

Usage, with the interpreter that scripts/python.sh prints: pictures.py docs/images
"""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import pyte

COLUMNS = 104
ROWS = 20
CHARACTER_WIDTH = 8.4
LINE_HEIGHT = 19
COLOURS = {"green": "#7ee787", "brown": "#e3b341", "red": "#ff7b72"}
PLAIN = "#e6edf3"

JOBS = [
    "fairlock run demo --label first sleep 600 &",
    "fairlock run demo --label second sleep 600 &",
    'fairlock run demo --label third echo "my turn" &',
]


class Terminal:
    """bash in a pseudo-terminal, and what its screen shows."""

    def __init__(self) -> None:
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)
        pid, self.device = pty.fork()
        if pid == 0:
            termios.tcsetwinsize(0, (ROWS, COLUMNS))
            environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "PS1": "$ "}
            os.execvpe("bash", ["bash", "--norc", "+o", "history"], environment)

    def line(self) -> str:
        return str(self.screen.display[self.screen.cursor.y]).rstrip()

    def wait_until(self, is_so: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 180
        while not is_so():
            if time.monotonic() > deadline:
                sys.exit("\n".join(["pictures: stuck at", *self.screen.display]))
            if select.select([self.device], [], [], 0.05)[0]:
                self.stream.feed(os.read(self.device, 4096))

    def enter(self, command: str) -> None:
        self.wait_until(lambda: self.line() == "$")
        row = self.screen.cursor.y
        os.write(self.device, f"{command}\n".encode())
        self.wait_until(lambda: self.screen.cursor.y > row)


def queue() -> list[Any]:
    status = subprocess.check_output(["fairlock", "status", "--json", "demo"])
    return list(json.loads(status)["locks"][0]["tickets"])


def picture(width: float, height: float, background: str, parts: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="14">'
    ground = f'<rect {size} rx="8" fill="{background}"/>'
    return "\n".join([start, ground, *parts, "</svg>\n"])


def draw_terminal(screen: pyte.Screen) -> str:
    parts = ['<g font-family="monospace">']
    for row in range(screen.cursor.y + 1):
        cells = [screen.buffer[row][column] for column in range(COLUMNS)]
        parts.append(f'<text x="16" y="{28 + row * LINE_HEIGHT}" xml:space="preserve">')
        for colour, run in groupby(cells, lambda cell: COLOURS.get(cell.fg, PLAIN)):
            text = escape("".join(cell.data for cell in run))
            parts[-1] += f'<tspan fill="{colour}">{text}</tspan>'
        parts[-1] += "</text>"
    width = 32 + COLUMNS * CHARACTER_WIDTH
    height = 44 + screen.cursor.y * LINE_HEIGHT
    return picture(width, height, "#0d1117", [*parts, "</g>"])


def draw_queue(tickets: list[Any]) -> str:
    parts = ['<g font-family="sans-serif" text-anchor="middle" fill="#1f2328">']
    for place, ticket in enumerate(tickets):
        fill = "#aceebb" if ticket["state"] == "holding" else "#eaeef2"
        parts += [
            f'<g transform="translate({20 + place * 230} 20)">',
            f'<rect width="140" height="70" rx="8" fill="{fill}" stroke="#59636e"/>',
            f'<text x="70" y="30" font-weight="bold">{ticket["label"]}</text>',
            f'<text x="70" y="52">{ticket["state"]}</text>',
        ]
        if place > 0:
            parts += [
                '<path d="M-4 42 H-86 l8 -5 m-8 5 l8 5" stroke="#59636e" fill="none"/>',
                '<text x="-45" y="30">waits on</text>',
            ]
        parts.append("</g>")
    return picture(len(tickets) * 230 - 50, 110, "#ffffff", [*parts, "</g>"])


def draw(folder: Path) -> None:
    terminal = Terminal()
    for length, job in enumerate(JOBS, 1):
        terminal.enter(job)
        while len(queue()) < length:
            time.sleep(0.05)
    terminal.wait_until(lambda: queue()[0]["held_since"] is not None)
    (folder / "queue.svg").write_text(draw_queue(queue()))
    terminal.enter("fairlock status")
    terminal.enter('fairlock run -n demo echo "never printed"')
    terminal.enter('fairlock run demo echo "fourth"')
    terminal.wait_until(lambda: "in line, held by" in terminal.line())
    (folder / "terminal.svg").write_text(draw_terminal(terminal.screen))


def run_on_a_machine_of_its_own() -> None:
    """It has new default locks and a plain name, and its jobs end with it."""
    namespaces = ["--map-root-user", "--uts", "--pid", "--kill-child", "--mount-proc"]
    setup = 'hostname laptop && mount -t tmpfs tmpfs /var/tmp && exec "$@"'
    argv = ["unshare", *namespaces, "sh", "-c", setup, "sh", sys.executable, *sys.argv]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.execvpe("unshare", argv, {"PATH": path})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if os.getpid() != 1:
        run_on_a_machine_of_its_own()
    draw(Path(sys.argv[1]))
