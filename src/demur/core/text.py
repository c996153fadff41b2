"""Digests, from which every key and stored name is made, and text made safe to store or show."""

import hashlib
import json
import re
import unicodedata
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def fix_surrogates(text: str) -> str:
    """Turn lone surrogates, which JSON can carry and UTF-8 cannot, into U+FFFD. All other text is kept."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest(*values: Any) -> str:
    """Digest JSON values. The order of a mapping's keys does not matter; everything else does."""
    return digest_bytes(json.dumps(values, sort_keys=True).encode())


def strip_controls(text: str) -> str:
    """One line without control or bidi characters, which could drive a terminal, reorder text or break a database."""
    return _CONTROL.sub(lambda match: " " if match[0] in "\t\n\r" else "\ufffd", text)


def shortened(text: str, most: int = 100) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def title_of(benchmark: str, subset: str | None) -> str:
    return f"{benchmark} {subset}" if subset else benchmark


def keyword(cell: str | None) -> str:
    """Normalise a cell that holds a word from a fixed list: letter case, width, spacing and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", cell or "").lower().split()).removesuffix(".")
