"""Turns a conversation into a chat model's tokens, and its tokens into a reply."""

import re
from collections.abc import Sequence
from typing import Any, Final
from uuid import uuid4

from demur.core.errors import BadInput
from demur.core.reasoning import BLOCKS

_TAGS: Final = [*BLOCKS, *BLOCKS.values()]


class ChatFormat:
    """A tokenizer with its chat template. Use it from one thread at a time."""

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise BadInput(
                f"The model in {tokenizer.name_or_path} has no chat template: "
                "name an instruction-tuned model, or put a chat_template.jinja in its folder."
            )
        self._tokenizer = tokenizer
        special = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._hidden = {number for number, text in special.items() if not any(text in tag for tag in _TAGS)}
        self._control = re.compile("|".join(map(re.escape, sorted(special.values(), key=len, reverse=True))) or "(?!)")

    def encode(self, messages: Sequence[dict[str, str]]) -> tuple[list[int], str]:
        """Return the prompt's tokens, and the start of the reply: the opening tag, if the template opens reasoning.

        A message that spells out a control token, such as the end of a turn, gets it as plain text.
        """
        mark = uuid4().hex
        marked = [
            {**message, "content": self._control.sub(lambda found: mark + found[0] + mark, message["content"])}
            for message in messages
        ]
        try:
            prompt = self._tokenizer.apply_chat_template(marked, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # a template can raise anything
            raise BadInput(f"The model's chat template refuses these messages: {error}") from None
        tokens: list[int] = []
        for index, piece in enumerate(prompt.split(mark)):
            tokens += self._tokenizer.encode(piece, add_special_tokens=False, split_special_tokens=index % 2 == 1)
        ending, asked = prompt.rstrip(), messages[-1]["content"].rstrip()
        return tokens, next((tag for tag in BLOCKS if ending.endswith(tag) and not asked.endswith(tag)), "")

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of a reply, with its reasoning tags and without other control tokens."""
        shown = [token for token in tokens if token not in self._hidden]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))
