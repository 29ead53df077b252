"""Measures an interactive map in headless Chromium: its size, and how soon it answers.

    python -m tools.zoo DIR llama_deep
    trtviz export DIR/llama_deep.pt2 --exclude-op silu -o map.html
    python benchmarks/page.py map.html

Each time runs until the frame after the one that shows the result.
"""

import argparse
import os
import shutil
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

PAINTED = "await new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)));"
SHOWN = f"""async () => {{
    while (document.body.ariaBusy !== "false") await new Promise(requestAnimationFrame);
    {PAINTED}
    return performance.now();
}}"""
OPEN_LARGEST = f"""async () => {{
    const closed = [...document.querySelectorAll(".box.fold")];
    const inside = document.querySelector(".tab.selected")?.__data__.item.children;
    const candidates = closed.filter((box) => !inside || inside.includes(box.__data__.item));
    const largest = d3.greatest(candidates, (box) => box.__data__.item.nodes.length);
    if (!largest) return null;
    const start = performance.now();
    largest.querySelector(".toggle").dispatchEvent(new MouseEvent("click"));
    {PAINTED}
    return performance.now() - start;
}}"""


def descend(page: Page) -> list[float]:
    """Opens the largest fold, then the largest inside that, and so on. Gives each time."""
    times = []
    while (milliseconds := page.evaluate(OPEN_LARGEST)) is not None:
        times.append(milliseconds)
    return times


def describe(what: str, times: list[float]) -> None:
    print(f"{what}: median {median(times):.0f} ms, worst {max(times):.0f} ms of {len(times)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("map", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print(f"size: {arguments.map.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for grouping in ("modules", "blocks"):
            shows, opens = [], []
            for _ in range(arguments.runs):
                page = browser.new_page()  # in a context of its own, so that nothing is cached
                page.goto(f"{arguments.map.resolve().as_uri()}#by={grouping}")
                shows.append(page.evaluate(SHOWN))
                opens += descend(page)
                page.close()
            describe(f"by {grouping}, to show", shows)
            describe(f"by {grouping}, to open a fold", opens)
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
