"""Which of a model's programs is meant."""

from typing import NamedTuple

Sizes = tuple[int | str | None, ...]  # fixed, named or unknown


class Gradients(NamedTuple):
    """What a program computes in place of the model's outputs. Its last inputs are the gradients of `outputs`."""

    outputs: tuple[str, ...]
    wrt: tuple[str, ...]  # inputs and initializers


class Variant(NamedTuple):
    """All that a program is specialised on. It is made of JSON values, as it is part of a cache key."""

    inputs: tuple[tuple[str, str, Sizes], ...]  # name, element type, sizes
    exact: bool  # no rewrite may change how rounding errors and NaN spread
    optimistic: bool = True  # likely facts about dimensions are assumed, under guards
    shapes: tuple[tuple[str, tuple[int, ...]], ...] | None = None  # of a feed, where sizes decide a rank or an axis
    values: tuple[tuple[str, str], ...] = ()  # in hexadecimal, of the inputs that decide a rank or an axis
    gradients: Gradients | None = None
