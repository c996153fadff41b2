"""How a command's result shows in Python: as the command line prints it, and as a table in a notebook."""

from collections.abc import Callable
from typing import Any, Literal

Form = Literal["text", "html"]


class Printable:
    """A dataclass that inherits it needs `repr=False`."""

    _render: Callable[[Any, Form], str] | None = None

    def render_with(self, render: Callable[[Any, Form], str]) -> None:
        """The command that returns a result knows how to lay it out."""
        object.__setattr__(self, "_render", render)

    def __repr__(self) -> str:
        return self._render(self, "text") if self._render else object.__repr__(self)

    def _repr_html_(self) -> str | None:
        return self._render(self, "html") if self._render else None
