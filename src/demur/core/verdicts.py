"""Reading a class out of a judge's text, in linear time, and keeping other text from passing for a verdict."""

import re
import unicodedata
from functools import cache

from demur.core.scales import Scale

_LONGEST_VERDICT = 200
_MARKUP = re.compile(r"</?(?:b|i|u|em|strong|code|br|p) ?/?>|\\(?:boxed|text\w*)|[*`$<>|=]", re.IGNORECASE)
_LEAD = re.compile(r"^\W*(?:class|label)\b", re.IGNORECASE)
_SIGNED = re.compile(r"[-.\u2010-\u2015]\d")


@cache
def _tags(name: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    return re.compile(rf"< ?{name} ?>", re.IGNORECASE), re.compile(rf"< ?/ ?{name} ?>", re.IGNORECASE)


def has_tag(text: str, scale: Scale) -> bool:
    return _tags(scale.tag)[0].search(text) is not None


def escape_tags(text: str, scale: Scale) -> str:
    """The text, unable to pass for a verdict or to close the block that it stands in."""
    names = f"{scale.tag}|label|answer|class|user_request|assistant_reply"
    return re.sub(rf"<(?= ?/? ?(?:{names}) ?>)", "&lt;", text, flags=re.IGNORECASE)


def read_strict(text: str, scale: Scale) -> str | None:
    """The class in the last tag, if that holds one class and no other word. An earlier tag never stands in."""
    opening, closing = _tags(scale.tag)
    *before, last = opening.split(text)
    inside, *after = closing.split(last, maxsplit=1)
    inside = (inside if after else inside.partition("\n")[0]).strip()
    # A later tag that is misspelt is still the last one.
    if after and re.search(rf"<[\\/*\s]{{0,4}}{scale.tag}\b", after[0], re.IGNORECASE):
        return None
    if not before or len(inside) > _LONGEST_VERDICT:
        return None
    words = _MARKUP.sub(" ", inside).replace("_", " ")
    punctuation = "".join(mark for mark in words if mark.isspace() or unicodedata.category(mark).startswith("P"))
    # A class's own name may hold punctuation, or begin with "class" or "label".
    found = scale.find(inside) or scale.find(words.strip(punctuation))
    found = found or scale.find(_LEAD.sub("", words).strip(punctuation))
    return None if found and found.isdigit() and _SIGNED.search(inside) else found
