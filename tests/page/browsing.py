"""Reading a page: as its user does, in a browser, and as the data in its file."""

import gzip
import json
import re
from base64 import b64decode


def data_in(path):
    parts = re.findall(r'id="data-([\w-]+)">([^<]*)<', path.read_text())
    return {name: json.loads(gzip.decompress(b64decode(text))) for name, text in parts}


class Visitor:
    def __init__(self, tab):
        self.tab, self.problems = tab, []
        self._listeners = {
            "pageerror": lambda error: self.problems.append(error.stack),
            "console": lambda message: self.problems.append(message.text),
            "request": lambda request: self._note(request),
        }
        for event, listener in self._listeners.items():
            tab.on(event, listener)

    def leave(self):
        for event, listener in self._listeners.items():
            self.tab.remove_listener(event, listener)

    def visit(self, path, fragment=""):
        self.tab.goto("about:blank")
        self.tab.goto(f"{path.as_uri()}#{fragment}")
        self.settle()

    def settle(self):
        self.tab.wait_for_selector("body[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)
        self.settle()

    def click(self, selector):
        self.tab.click(selector)
        self.settle()

    def text(self, selector):
        return self.tab.text_content(selector)

    @property
    def boxes(self):
        return self.tab.locator(".box .title").all_text_contents()

    @property
    def selected(self):
        return self.text("#inspector h2")

    @property
    def fragment(self):
        return self.tab.evaluate("location.hash.slice(1)")

    @property
    def camera(self):
        """Where the scene is, to the pixel, and its scale."""
        numbers = re.findall(r"-?[\d.]+", self.tab.get_attribute("#scene", "transform"))
        return [float(number) for number in numbers]

    def _note(self, request):
        if not request.is_navigation_request():
            self.problems.append(request.url)
