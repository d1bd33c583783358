"""The strings of a run, which compiled code knows only by their ids."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar

import numpy as np


class Constants:
    """A model's own strings. Their ids are their positions."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = np.array(texts, object)
        self.numbers = {text: number for number, text in enumerate(texts)}


class Table(dict[str, int]):
    """The ids of the strings that one run has met. Looking a new one up numbers it."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._added: list[str] = []

    def __missing__(self, text: str) -> int:
        number = self._constants.numbers.get(text)
        if number is None:
            number = len(self._constants.texts) + len(self._added)
            self._added.append(text)
        self[text] = number
        return number

    def ids(self, texts: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, texts), np.int64)

    def texts(self, ids: np.ndarray) -> np.ndarray:
        """An object array in the shape of `ids`."""
        flat, known = ids.reshape(-1), self._constants.texts
        found = known.take(flat, mode="clip")
        if self._added and (is_new := flat >= len(known)).any():
            found[is_new] = [self._added[number] for number in (flat[is_new] - len(known)).tolist()]
        return found.reshape(ids.shape)


current: ContextVar[Table] = ContextVar("strings")
