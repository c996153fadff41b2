"""Separating a model's reasoning from its reply, where both come as one text."""

import re
from typing import Final

BLOCKS: Final = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # OpenAI's harmony
}
"""The tags that open and close a block of reasoning."""
# A prompt can ask any model for these. Unclosed in a finished text, they count as part of the reply.
_GENERIC_TAGS: Final = ("<thinking>", "<thought>", "<reasoning>")

# Harmony from a server that drops special tokens: "analysisWe should…assistantfinalHere is…".
_BARE_OPENING: Final = "analysis"
_BARE_CLOSING: Final = "assistantfinal"
_BARE_AND_CUT: Final = re.compile(r"analysis[A-Z\"“]")
_HARMONY_TURN: Final = "<|start|>assistant"
_OPENING: Final = re.compile(f"\\s*(?:{re.escape(_HARMONY_TURN)})?({'|'.join(map(re.escape, BLOCKS))})")
_OPENED_BY: Final = {closing: opening for opening, closing in BLOCKS.items()}
_CLOSING: Final = re.compile("|".join(map(re.escape, [*_OPENED_BY, _BARE_CLOSING])))


def split_reasoning(text: str, cut: bool) -> tuple[str | None, str]:
    """The reasoning in the blocks that open the text, or None if none does, and the text after them.

    A block that opens in mid-reply is the reply talking about such tags.
    """
    thoughts, start = [], 0
    while opening := _OPENING.match(text, start):
        closing = BLOCKS[opening[1]]
        end = text.find(closing, opening.end())
        if end < 0 and not cut and opening[1] in _GENERIC_TAGS:
            break
        end = len(text) if end < 0 else end
        thoughts.append(text[opening.end() : end].removesuffix(f"<|end|>{_HARMONY_TURN}"))
        start = min(end + len(closing), len(text))
    if thoughts:
        return "".join(thoughts), text[start:]
    if (bare := text.lstrip()).startswith(_BARE_OPENING):
        thought, closed, rest = bare.removeprefix(_BARE_OPENING).partition(_BARE_CLOSING)
        if closed or (cut and _BARE_AND_CUT.match(bare)):
            return thought, rest
    return None, text


def split_at_lone_tag(text: str) -> tuple[str, str, str] | None:
    """The text before the first closing tag, the tag, and the text after it, if nothing opened that tag.

    The chat template may have opened it, or the server may have dropped the opening token. It may also be plain text.
    """
    closing = _CLOSING.search(text)
    if closing is None or _OPENED_BY.get(closing[0], closing[0]) in text[: closing.start()]:
        return None
    return text[: closing.start()], closing[0], text[closing.end() :]
