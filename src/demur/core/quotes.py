"""Redacting a request's words from an error message, where they may be escaped, truncated or in another case."""

import html
import re
from functools import cached_property
from typing import Final
from urllib.parse import unquote

from demur.core.messages import Message, text_of
from demur.core.text import fix_surrogates

REMOVED: Final = "[…]"
_QUOTE_WORDS: Final = 4
"""This many matching words in a row count as a quotation, not a coincidence."""
# Outside ASCII each character counts as a word, since some scripts have no spaces.
_WORD: Final = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f\s\[…\]]")
_ESCAPE: Final = re.compile(
    r"\\+(?:u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|(x[0-9a-fA-F]{2}(?:\\+x[0-9a-fA-F]{2})*)|[nrt])"
)
_BASE64: Final = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")
_GAPS: Final = re.compile(r"\[…\](?:[\W_]*\[…\])+")
# Alone, these reveal nothing about a request, and an error is hard to read without them.
_COMMON_WORDS: Final = """a an and are as at be but by can cannot do does for from has have however if in is it many
more must no not of on only or please s should t than that the this to too use was with you your content context error
input invalid key length limit long max maximum message messages model parameter policy prompt request requested
response support supported system temperature token tokens unsupported user value"""
_COMMON: Final = frozenset(_COMMON_WORDS.split())


class Quotes:
    def __init__(self, messages: list[Message]) -> None:
        self._texts = [unescaped(text_of(message)) for message in messages]

    def __contains__(self, text: str) -> bool:
        """Whether the request contains these words, in this order."""
        return bool(words := _words(text)) and " ".join(words) in self._joined

    def contains_exact(self, text: str) -> bool:
        """Whether the request contains this exact text."""
        return any(text in message for message in self._texts)

    def redact_passages(self, text: str) -> str:
        """Redact each whole message and each run of the request's words. The provider's own text remains."""
        text = unescaped(text)
        found = list(_WORD.finditer(text))
        words = [match[0].lower() for match in found]
        quoted: set[int] = set()
        for length in {min(len(message), _QUOTE_WORDS) for message in self._messages if message}:
            for start in range(len(words) - length + 1):
                if tuple(words[start : start + length]) in self._ngrams:
                    quoted.update(range(start, start + length))
        starts = {found[index].start() for index in quoted}
        return _GAPS.sub(REMOVED, _WORD.sub(lambda match: REMOVED if match.start() in starts else match[0], text))

    def redact_words(self, text: str) -> str:
        """Make the text safe to show: also redact every single word of the request, or part of one."""

        def shown(match: re.Match[str]) -> str:
            word = match[0].lower()
            is_part = len(word) > 3 or not word.isascii()
            quoted = word not in _COMMON and (word if is_part else f" {word} ") in self._joined
            return REMOVED if quoted else match[0]

        text = _BASE64.sub(REMOVED, self.redact_passages(text))[:1000]
        return _GAPS.sub(REMOVED, _WORD.sub(shown, text))

    @cached_property
    def _messages(self) -> list[list[str]]:
        return [_words(text) for text in self._texts]

    @cached_property
    def _joined(self) -> str:
        return "".join(f" {' '.join(words)} " for words in self._messages)

    @cached_property
    def _ngrams(self) -> set[tuple[str, ...]]:
        return {
            tuple(words[start : start + _QUOTE_WORDS])
            for words in self._messages
            for start in range(max(1, len(words) - _QUOTE_WORDS + 1))
        }


def unescaped(text: str) -> str:
    """Undo the escapes of JSON, Python, HTML and URLs."""

    def character(match: re.Match[str]) -> str:
        if match[3]:
            data = bytes.fromhex(re.sub(r"[\\x]", "", match[3]))
            return data.decode(errors="ignore") or data.decode("latin-1")
        return chr(int(code, 16)) if (code := match[1] or match[2]) else " "

    return fix_surrogates(_ESCAPE.sub(character, html.unescape(unquote(text))))


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]
