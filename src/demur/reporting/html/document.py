"""The HTML document, and the policy that lets nothing run in it but our scripts and the chart library."""

import base64
import gzip
import hashlib
import json
import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Any, Final
from urllib.parse import quote

from demur.core.text import fix_surrogates

_ASSETS: Final = Path(__file__).with_name("assets")


@cache
def chart_library() -> str:
    """plotly.js, from the plotly package, which takes longer to import than a report takes to write."""
    path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Path(str(path)).read_text(encoding="utf-8")


def encoded(resource: Any) -> bytes:
    return fix_surrogates(json.dumps(resource, ensure_ascii=False, allow_nan=False, separators=(",", ":"))).encode()


def document(embedded: Iterable[tuple[str, Any]] | None = None) -> str:
    """The page with these resources inside it, or else one that asks its server for them."""
    style = _asset("page.css")
    # One scope holds all the scripts, since a file on disk cannot import modules. main.js starts the page.
    names = sorted((path.name for path in _ASSETS.glob("*.js")), key=lambda name: (name == "main.js", name))
    script = "\n".join(map(_asset, names))
    # The chart library adds two style elements: an empty one for its rules, and one for maps.
    library_styles = ["", *re.findall(r"textContent=`(\.maplibregl[^`]*)`", chart_library())]
    policy = [
        "default-src 'none'",
        f"script-src {_hashed(script)} {_hashed(chart_library())}",
        f"style-src {' '.join(map(_hashed, [style, *library_styles]))}",
        "img-src data:",
        "connect-src 'self'" if embedded is None else "connect-src 'none'",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    blocks = "\n".join(_block(name, resource) for name, resource in embedded or [])
    return Template(_asset("page.html")).substitute(policy="; ".join(policy), style=style, script=script, data=blocks)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _block(name: str, resource: Any) -> str:
    """Base64 holds no character that could end the element, whatever the resource says."""
    packed = base64.b64encode(gzip.compress(encoded(resource), compresslevel=4, mtime=0)).decode()
    return f'<script type="application/gzip" id="{quote(name)}">{packed}</script>'
