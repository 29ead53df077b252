"""The HTML file itself: the template, filled with the scripts, the styles and the data."""

import gzip
import json
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

SCRIPTS = (
    "vendor/d3.min.js",
    "vendor/viz-global.js",
    "assets/data.js",
    "assets/tree.js",
    "assets/captions.js",
    "assets/layout.js",
    "assets/canvas.js",
    "assets/inspector.js",
    "assets/panels.js",
    "assets/address.js",
    "assets/explorer.js",
    "assets/controls.js",
    "assets/main.js",
)
STYLES = ("assets/themes.css", "assets/page.css", "assets/canvas.css")
LICENCES = ("vendor/viz.LICENSE.txt", "vendor/d3.LICENSE.txt")


def document(parts: Mapping[str, str]) -> str:
    """``parts`` are ``packed`` data by name. The page unpacks each when it first needs it."""
    scripts, style = [_read(name) for name in SCRIPTS], "".join(map(_read, STYLES))
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src {_allowance(style)}; "
        f"script-src 'wasm-unsafe-eval' {' '.join(map(_allowance, scripts))}"
    )
    data = (f'<script type="text/plain" id="data-{n}">{text}</script>' for n, text in parts.items())
    return Template(_read("assets/page.html")).substitute(
        policy=policy,
        style=style,
        licences=escape("\n\n".join(map(_read, LICENCES))),
        data="\n".join(data),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def packed(data: Any) -> str:
    """Gzipped JSON in base 64. No text from a model can be taken for markup in that form."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _read(name: str) -> str:
    return files("trtviz.maps.page").joinpath(name).read_text(encoding="utf-8")


def _allowance(code: str) -> str:
    """What lets this code, and no other, through a Content-Security-Policy."""
    return f"'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'"
