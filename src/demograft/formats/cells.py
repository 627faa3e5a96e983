"""Numbers and flags from the text of a table's cells."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demograft.formats.source import Request

MISSING = pa.array(["", "na", "n/a", "#n/a", "null", "none", "<na>"])
FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


class Cells:
    """Parses one file's cells, and holds the file to one decimal mark."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._marks: dict[str, str] = {}  # a decimal mark → where it was first seen
        self._comma_is_decimal = False

    def numbers(
        self, cells: Sequence[str], lines: Sequence[int], column: str, flags: bool = False
    ) -> np.ndarray:
        """An empty cell is NaN. With `flags`, true and false are 1 and 0."""
        text = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(cells, pa.string())))
        text = pc.replace_substring(text, "−", "-")
        text = pc.if_else(pc.is_in(text, MISSING), "nan", text)
        for word, value in FLAGS.items() if flags else ():
            text = pc.if_else(pc.equal(text, word), str(value), text)

        def where(row: int) -> str:
            return f"line {lines[row]}, column {column!r}, has {cells[row][:40]!r}"

        dotted = pc.replace_substring(text, ",", ".")
        if (row := pc.index(pc.match_substring_regex(dotted, NUMBER), False).as_py()) >= 0:
            wanted = "true, false, 1 or 0" if flags else "a plain number"
            raise self._request.refuse(f"{where(row)}. Write {wanted} there, or remove the line.")
        for mark in ".,":
            marked = pc.match_substring(text, mark)
            if (row := pc.index(marked, True).as_py()) >= 0:
                self._marks.setdefault(mark, where(row))
                if mark == "," and not self._comma_is_decimal:
                    unclear = pc.match_substring_regex(text.filter(marked), MAYBE_THOUSANDS)
                    self._comma_is_decimal = not pc.all(unclear).as_py()
        return pc.cast(dotted, pa.float64()).to_numpy()

    def finish(self) -> None:
        if len(self._marks) == 2:
            raise self._request.refuse(
                f"{self._marks[',']}, but {self._marks['.']}. Use one decimal mark, and no "
                "thousands separators."
            )
        if "," in self._marks and not self._comma_is_decimal:
            raise self._request.refuse(
                f"{self._marks[',']}, whose comma may be a decimal mark or a thousands separator. "
                "Save numbers with a decimal point and no separators."
            )


def looks_cut_off(last: str, others: Sequence[str]) -> bool:
    """Whether a file's `last` number lacks digits that the `others` of its column have."""
    others = [each.strip().lower() for each in others if each.strip()]
    last = last.strip().lower()
    if len(others) < 3 or last in others:
        return False
    lengths = np.array([len(_decimals(each)) for each in others])
    if lengths.min() == lengths.max():  # a fixed format, such as %.4f or %.18e
        return len(_decimals(last)) < lengths[0]
    # The shortest form of a number is a digit or two shorter now and then, by chance.
    return len(_decimals(last)) <= np.quantile(lengths, 0.75) - 3 or last.endswith("e-0")


def _decimals(number: str) -> str:
    """The decimal mark and all that follows it, the exponent included."""
    return number.lstrip("+-−0123456789")
