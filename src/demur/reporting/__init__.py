"""Results as people read them: on a terminal, as Markdown and as HTML."""
