"""Driving the app as a user does: keys in, state and screen text out."""

import asyncio
import functools
import threading
import time
from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key

from trtviz.tui.app import TrtvizApp
from trtviz.tui.kit.job_bar import JobBar

PATIENCE_SECONDS = 240


def in_loop(test):
    """Lets a test be ``async``."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    def __getattr__(self, name):
        """``bar``, ``browser``, ``workspace`` and the main screen's other parts."""
        return getattr(self.app.main, name)

    @property
    def settings(self):
        return self.app.session.settings

    @property
    def pane(self):
        return self.browser.pane

    @property
    def selected(self):
        return self.pane.node.name

    @property
    def engines(self):
        return len(self.workspace.partition.engines)

    @property
    def text(self):
        """What the terminal shows."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def tap(self, *keys):
        """Press keys, and leave the jobs that they start running."""
        for key in keys:
            name, character = (_character_to_key(key), key) if len(key) == 1 else (key, None)
            self.app.post_message(events.Key(name, character))
            await self._drain()

    async def press(self, *keys):
        for key in keys:
            await self.tap(key)
            await self.rest()

    async def select(self, name):
        await self.tap("/", *name, "enter")
        while self.selected != name:
            await self.tap(".")
        await self.tap("escape")

    async def click_on(self, text):
        await self.until(lambda: text in self.text)
        y, line = next((y, line) for y, line in enumerate(self.text.split("\n")) if text in line)
        await self.pilot.click(offset=(line.index(text), y))
        await self.rest()

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.01)
        await self._drain()

    async def rest(self):
        await self.until(self._is_resting)  # at least once, to draw what a job has just left
        while not self._is_resting():
            await self.until(self._is_resting)

    def _is_resting(self):
        is_ranked = self.workspace.partition is None or self.workspace.blockers is not None
        bars = [bar for screen in self.app.screen_stack for bar in screen.query(JobBar)]
        is_quiet = all(thread.name != "Background work" for thread in threading.enumerate())
        return is_ranked and is_quiet and not any(bar.jobs for bar in bars)

    async def _drain(self):
        # Not the pilot's pause, which waits until the whole process uses no CPU.
        for _ in range(3):
            await self.pilot._wait_for_screen()
            self.app.screen._on_timer_update()  # or a new layout would wait for the next frame
        await self.pilot._wait_for_screen()


@asynccontextmanager
async def opened(session, size=(150, 40), rest=True, **options):
    async with TrtvizApp(session, **options).run_test(size=size) as pilot:
        user = User(pilot)
        await user.until(lambda: user.app.main.is_mounted and user.pane.size.height)
        if rest:
            await user.rest()
        yield user
