"""Measures `h5stream view` on a detector's frames: its server alone, a browser alone, and the two together.

Each target is in brackets. A missed one does not change the status.
"""

import argparse
import bisect
import contextlib
import multiprocessing
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import volstream
from browser import chromium
from playwright.sync_api import Page
from view_client import ViewClient

Store = Literal["file", "none"]
Mode = Literal["append", "write"]
Times = list[tuple[float, float]]

TARGET_RATE = 20
TARGET_LAG_MS = 200
WRITER_RATE = 30
SERVER_PIXELS = 1024
WINDOW = (1280, 800)
WARM_UP_SECONDS = 3.0

# For each new step that the heat map draws, how long ago the writer began it.
WATCH_DRAWS = """seconds => new Promise((resolve) => {
  const canvas = document.querySelector('[data-drawn]');
  const label = document.querySelector('[data-step]').dataset;
  const began = new Map();
  const lags = new Map();
  const note = () => {
    began.set(label.step, Number(label.time));
    const step = canvas.dataset.drawn;
    if (began.has(step) && !lags.has(step)) lags.set(step, Date.now() - began.get(step));
  };
  const attributeFilter = ['data-drawn', 'data-step'];
  new MutationObserver(note).observe(document, { subtree: true, attributeFilter });
  setTimeout(() => resolve([...lags.values()]), 1000 * seconds);
})"""


def write(
    path: Path, side: int, steps: int, rate: float, store: Store = "file", mode: Mode = "append"
) -> Times:
    """Writes a uint16 frame a step. Returns when each step began, and the seconds that it took."""
    frames = np.random.default_rng(0).integers(0, 4096, (4, side, side), np.uint16)
    took = []
    # With no bound, rewriting would mostly time how fast the kernel finds new pages for the journal.
    with volstream.create(path, store=store, history_bytes="128M" if mode == "write" else None) as out:
        began = time.monotonic()
        for step in range(steps):
            time.sleep(max(0, began + step / rate - time.monotonic()))
            before = time.monotonic()
            with out.step():
                getattr(out, mode)("/frames", frames[step % len(frames)])
            took.append((before, time.monotonic() - before))
    return took


@contextlib.contextmanager
def viewer(path: Path) -> Iterator[str]:
    command = ["h5stream", "view", "--no-browser", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout is not None
        try:
            url = process.stdout.readline().strip()
            if not url:
                raise RuntimeError(f"h5stream view failed with status {process.wait()}")
            yield url
        finally:
            process.kill()


def follow_as_a_page(url: str, seconds: float) -> list[float]:
    """Fetches the newest frame again and again. Returns the lag of each, in milliseconds."""
    client = ViewClient(url)
    end = time.monotonic() + seconds
    newest = -1
    changed = threading.Condition()

    def listen() -> None:
        nonlocal newest
        with contextlib.suppress(Exception):  # the viewer is killed at the end
            for status in client.statuses():
                with changed:
                    newest = status["end"] - 1
                    changed.notify()
                if time.monotonic() >= end:
                    return

    threading.Thread(target=listen, daemon=True).start()
    lags: list[float] = []
    step = -1
    while True:
        with changed:
            changed.wait_for(lambda shown=step: newest > shown, end - time.monotonic())  # type: ignore[misc]
            step = newest
        if time.monotonic() >= end:
            return lags
        outline = client.json("outline", step=step, path="/frames", open="/")
        selection = "".join(f"{size - 1}," for size in outline["selected"]["shape"][:-2]) + ":,:"
        size = {"rows": SERVER_PIXELS, "columns": SERVER_PIXELS}
        client.reduced("image", step=step, path="/frames", selection=selection, **size)
        lags.append(1000 * time.time() - outline["timeMs"])


def show(page: Page, url: str) -> None:
    page.goto(url)
    page.wait_for_selector("[data-drawn]")


def report(name: str, lags: list[float], seconds: float, *, is_live: bool) -> None:
    rate = len(lags) / seconds
    line = f"{name}: {rate:.1f} frames/s ({TARGET_RATE}: {'met' if rate >= TARGET_RATE else 'MISSED'})"
    if is_live and lags:
        median, worst = statistics.median(lags), max(lags)
        verdict = "met" if worst < TARGET_LAG_MS else "MISSED"
        line += f", {median:.0f} ms behind and at worst {worst:.0f} ({TARGET_LAG_MS}: {verdict})"
    print(line, flush=True)


@contextlib.contextmanager
def live_viewer(side: int, seconds: float, store: Store, mode: Mode) -> Iterator[tuple[str, Future[Times]]]:
    """The address of a running writer's viewer, and what that writer will return."""
    steps = int((seconds + WARM_UP_SECONDS) * WRITER_RATE)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as pool:
        path = Path(folder, "run.h5")
        writing = pool.submit(write, path, side, steps, WRITER_RATE, store, mode)
        with viewer(path) as url:
            yield url, writing
        writing.result()


def cost_to_writer(side: int, seconds: float) -> None:
    """Watches every other half second of one run, since runs differ by more than this does."""
    with live_viewer(side, 2 * seconds, "file", "write") as (url, writing):
        edges = []
        end = time.monotonic() + 2 * seconds
        while time.monotonic() < end:
            edges.append(time.monotonic())
            follow_as_a_page(url, 0.5)
            edges.append(time.monotonic())
            time.sleep(0.5)
        times = [(bisect.bisect(edges, at) % 2, took) for at, took in writing.result() if edges[0] < at < end]
    alone, watched = (1000 * statistics.median(t for kind, t in times if kind == each) for each in (0, 1))
    print(f"a step takes the writer {alone:.2f} ms, and {watched:.2f} ms while it is watched", flush=True)


def server_flat_out(side: int, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "run.h5"), side, steps, 1e9)
        with viewer(Path(folder, "run.h5")) as url:
            client = ViewClient(url)
            size = {"rows": SERVER_PIXELS, "columns": SERVER_PIXELS}
            began = time.monotonic()
            for step in range(steps):
                client.json("outline", step=step, path="/frames", open="/")
                client.reduced("image", step=step, path="/frames", selection=f"{step},:,:", **size)
            report("server, no writer", [0] * steps, time.monotonic() - began, is_live=False)


def browser_alone(page: Page, side: int, seconds: float) -> None:
    """Plays back frames that are already as small as the page shows them, so the server has little to do."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "run.h5"), side, int(100 * (seconds + 1)), 1e9)
        with viewer(Path(folder, "run.h5")) as url:
            show(page, url)
            page.get_by_role("button", name="Pause").click()
            page.get_by_label("Steps played a second").select_option("100")
            page.get_by_role("button", name="Play").click()
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable")
            draws = page.evaluate(WATCH_DRAWS, seconds)
            spent = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
    report("browser, no writer", draws, seconds, is_live=False)
    own = sum(spent[f"{part}Duration"] for part in ("Script", "Layout", "RecalcStyle"))
    print(f"the page's scripts and layout take {1000 * own / max(len(draws), 1):.1f} ms a frame", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2048, help="of a frame, in pixels (default: 2048)")
    parser.add_argument("--seconds", type=float, default=6, help="that each run is watched for (default: 6)")
    arguments = parser.parse_args()
    side, seconds = arguments.side, arguments.seconds
    if min(side, seconds) <= 0:
        parser.error("--side and --seconds must be positive")

    server_flat_out(side, max(1, int(10 * seconds)))
    cases: list[tuple[Store, Mode]] = [("file", "append"), ("file", "write"), ("none", "append")]
    for store, mode in cases:
        with live_viewer(side, seconds, store, mode) as (url, _):
            report(f"server, store={store}, {mode}", follow_as_a_page(url, seconds), seconds, is_live=True)
    cost_to_writer(side, seconds)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WINDOW[0], "height": WINDOW[1]})
        browser_alone(page, min(side, 512), seconds)
        with live_viewer(side, seconds, "file", "append") as (url, _):
            show(page, url)
            report("server and browser", page.evaluate(WATCH_DRAWS, seconds), seconds, is_live=True)


if __name__ == "__main__":
    main()
