"""Draws docs/performance.svg from the tables of docs/performance.md, so that the two always agree."""

from __future__ import annotations

from html import escape
from pathlib import Path

DOCS = Path(__file__).absolute().parents[2] / "docs"
# A row's work and peer. The other collectives come from their first table, where hvdrun is behind at the smallest size.
ROWS = [
    ("Start `true` on 64 hosts", "mpirun"),
    ("Start `true` on 64 hosts", "Hydra"),
    ("A trivial script, start to exit, `-np 2`", "torchrun"),
    ("Allreduce of 4 KiB, 2 ranks on one host", "Open MPI"),
    ("Allreduce of 4 KiB, 2 hosts", "Open MPI"),
    ("Alltoall of 4 KiB, one host", "Open MPI"),
    ("Broadcast of 4 KiB, two hosts", "Open MPI"),
    ("ResNet-50's 161 gradients, 2 ranks on one host", "Open MPI"),
    ("ResNet-50's 161 gradients, 2 hosts", "Open MPI"),
    ("An epoch of the PyTorch example, one host", "torchrun with Gloo"),
    ("An epoch of the PyTorch example, two hosts", "torchrun with Gloo"),
    ("A step of fine-tuning MiniLM, one host", "torchrun with Gloo"),
    ("A step of fine-tuning MiniLM, two hosts", "torchrun with Gloo"),
]
TITLE = "hvdrun's time as a share of its peer's, on 2 cores. Shorter is faster."
LEFT, BARS, TOP, LINE, PEER_WIDTH = 16, 470, 60, 26, 240


def draw(page: str) -> str:
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines()]
    ratio_of = {(cells[0], cells[2]): cells[4] for cells in table if len(cells) == 6}
    for kind, _, place, cell in ((*cells[0].partition(", "), cells[1]) for cells in table if len(cells) == 5):
        ratio_of.setdefault((f"{kind.capitalize()} of 4 KiB, {place}", "Open MPI"), cell.strip("*"))
    ratios = [float(ratio_of[row]) for row in ROWS]
    width, bottom, peer_x = BARS + PEER_WIDTH * max(1, *ratios) + 60, TOP + LINE * len(ROWS), BARS + PEER_WIDTH
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="26" font-size="15" font-weight="bold">{TITLE}</text>',
        f'<text x="{peer_x}" y="{TOP - 10}" text-anchor="middle" fill="#555">the peer</text>',
        f'<line x1="{peer_x}" x2="{peer_x}" y1="{TOP - 4}" y2="{bottom}" stroke="#555" stroke-dasharray="3"/>',
    ]
    for index, ((work, peer), ratio) in enumerate(zip(ROWS, ratios, strict=True)):
        y, length, color = TOP + LINE * index, round(PEER_WIDTH * ratio), "#2b6cb0" if ratio <= 1 else "#c05621"
        shapes += [
            f'<text x="{LEFT}" y="{y + 14}">{escape(work.replace("`", ""))}</text>',
            f'<text x="{BARS - 8}" y="{y + 14}" text-anchor="end" fill="#555">{escape(peer)}</text>',
            f'<rect x="{BARS}" y="{y}" width="{length}" height="18" fill="{color}"/>',
            f'<text x="{BARS + length - 5}" y="{y + 14}" text-anchor="end" fill="white">{ratio:.2f}</text>',
        ]
    size = f'width="{width:.0f}" height="{bottom + 10}" viewBox="0 0 {width:.0f} {bottom + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *shapes, "</svg>\n"])


def write_chart() -> None:
    (DOCS / "performance.svg").write_text(draw((DOCS / "performance.md").read_text()))
