"""Showing a model's own text, which may hold anything."""


def printable(text: str) -> str:
    """`text` on one line, with Python's escapes for the characters that a terminal would act on or hide."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
