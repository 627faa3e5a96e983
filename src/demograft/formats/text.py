"""CSV and TSV, as spreadsheets, pandas and `numpy.savetxt` write them."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from demograft.base.limits import require_within
from demograft.formats.cells import NUMBER, Cells, looks_cut_off
from demograft.formats.names import FLAG_ROLES, NAME_ROLES, column_role, match_columns, tidy
from demograft.formats.source import BLOCK_ROWS, MARKS, WIDE_ROLES, NoRows, Request, Source, spool
from demograft.trajectories.schema import Rows

DELIMITERS = "\t;|, "  # a comma or a space may also stand inside a cell, so they come last
COMMENT = re.compile(r"^\s*#+ *")  # `numpy.savetxt` puts it before the header
TOTALS = re.compile(r"((grand |sub ?)?totals?|sum|mean|average):?", re.I)
OTHER_TEXT = {"JSON": r'\s*(\{\s*["}]|\[\s*[\[{])', "HTML or XML": r"\s*<[!?a-zA-Z]"}
HEADER_LINES = 200  # how far down the header is looked for
MAX_LINE = 2**22
COMPARED_ROWS = 200  # above the last number, to tell whether it is whole
MAY_BE_EMPTY = ("confidence", "success", "timestamp", *MARKS)


Line = tuple[int, list[str]]  # its number, and its cells
RoleOf = Callable[[str], str | None]


class Dialect(NamedTuple):
    delimiter: str
    header: list[str]  # empty if the columns have no names
    skipped: int  # lines before the first row


def read(request: Request) -> Source:
    dialect = _find_dialect(request, "observation")
    if header := dialect.header:
        places, source = match_columns(request, header)
    else:
        first = _split(_top(request)[dialect.skipped], dialect.delimiter)
        header = [str(place + 1) for place in range(len(_trimmed(first)))]
        places, source = {"state_action": list(range(len(header)))}, Source()
    blocks = _blocks(request, _rows(request, dialect), header, places)
    source.format, source.columns = "CSV", spool(request, blocks)
    return source


def read_labels(request: Request, count: int) -> np.ndarray:
    """A `confidence` column, or a bare column. Empty lines are labels only if `count` says so."""
    lines, dialect = list(_lines(request)), _find_dialect(request, "confidence")
    header = dialect.header or ["confidence"]
    roles = [(column_role(name, {}) or [None])[0] for name in header]
    if "confidence" not in roles:
        raise request.refuse("has no column named confidence. Name the column of labels so.")
    place = roles.index("confidence")
    if len(header) == 1:  # a comma can then only be a decimal mark
        dialect = dialect._replace(delimiter="\t", skipped=dialect.skipped if dialect.header else 0)
    numbered = islice(enumerate(lines, 1), dialect.skipped, None)
    body = [(number, _split(line, dialect.delimiter)) for number, line in numbered]
    if len(body) != count:
        body = [(number, row) for number, row in body if lines[number - 1].strip()]
    cells = Cells(request)
    texts = [row[place] if place < len(row) else "" for _, row in body]
    values = cells.numbers(texts, [number for number, _ in body], "confidence")
    cells.finish()
    if body and place == len(header) - 1:
        _require_whole_end(request, body[-1][0], texts[-COMPARED_ROWS:])
    return values


def read_cells(request: Request, dialect: Dialect, most_rows: int) -> list[Line]:
    """Up to `most_rows` + 1 rows of a small table, each with a cell for every column."""
    return _padded(request, islice(_rows(request, dialect), most_rows + 1), len(dialect.header), 0)


def read_columns(request: Request, role_of: RoleOf, most_rows: int) -> Rows:
    """A small table of numbers without gaps: the columns whose names have a role, by that role."""
    if (dialect := find_header(request, role_of)) is None:
        return {}
    header, rows = dialect.header, read_cells(request, dialect, most_rows)
    require_within(request.path, len(rows), most_rows, "rows")
    cells, columns, numbers = Cells(request), dict[str, np.ndarray](), [line for line, _ in rows]
    for place, name in enumerate(header):
        if (role := role_of(name)) is None:
            continue
        if role in columns:
            raise request.refuse(f"has two columns for the {role}. Remove one.")
        columns[role] = cells.numbers([row[place] for _, row in rows], numbers, name)
        if (gaps := np.flatnonzero(~np.isfinite(columns[role]))).size:
            raise request.refuse(f"line {numbers[gaps[0]]} has no {name!r}. Mend or remove it.")
        if rows and place == len(header) - 1:
            _require_whole_end(request, numbers[-1], [row[place] for _, row in rows])
    cells.finish()
    return columns


def _lines(request: Request) -> Iterator[str]:
    file = request.resources.enter_context(request.path.open(encoding="utf-8-sig"))
    try:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE or "\0" in line:
                raise UnicodeError
            yield line
    except UnicodeError:
        raise request.refuse(
            "is in no known format, and is not UTF-8 text. Save a spreadsheet as CSV UTF-8."
        ) from None


def _top(request: Request) -> list[str]:
    return list(islice(_lines(request), HEADER_LINES))


def _reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _split(line: str, delimiter: str) -> list[str]:
    """The cells of one line, which may be a title with any quotes in it."""
    return next(_reader([line], delimiter, strict=False), [])


def _trimmed(row: list[str]) -> list[str]:
    while row and not row[-1].strip():
        row = row[:-1]
    return row


def _is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell.strip().lower().replace(",", ".").replace("−", "-")))


def find_header(request: Request, role_of: RoleOf, needed: str | None = None) -> Dialect | None:
    """The line that names most columns, `needed` among them; of two, the one with fewer others."""
    most, best = (0, 0), None
    for (number, line), delimiter in product(enumerate(_top(request), 1), DELIMITERS):
        row = _trimmed(_split(COMMENT.sub("", line), delimiter))
        roles = [role for cell in row if (role := role_of(cell))]
        if roles and needed in (None, *roles) and (len(roles), -len(row)) > most:
            most, best = (len(roles), -len(row)), Dialect(delimiter, row, number)
    return best


def _find_dialect(request: Request, role: str) -> Dialect:
    if best := find_header(request, lambda n: (column_role(n, request.keys) or [None])[0], role):
        return best
    top = _top(request)
    if kinds := [kind for kind, start in OTHER_TEXT.items() if re.match(start, "".join(top))]:
        raise request.refuse(f"is {kinds[0]}, which is not read. Save its values as CSV or NumPy.")
    for number, delimiter in product(range(len(top)), DELIMITERS):
        row = _trimmed(_split(top[number], delimiter))
        # Most cells and not all, or a first row with a gap would pass for a title.
        if sum(map(_is_number, row)) > max(len(row) / 2, role == "observation"):
            return _dialect_without_names(top, number, delimiter, len(row))
    for number, line in enumerate(top):
        if line.strip():  # whose names will be shown as unknown
            delimiter = max(DELIMITERS, key=line.count)
            return Dialect(delimiter, _trimmed(_split(line, delimiter)), number + 1)
    raise NoRows.of(request)


def _dialect_without_names(top: list[str], first: int, delimiter: str, width: int) -> Dialect:
    """Numbers begin with no known header above them. An unknown one must not be passed over."""
    for number in reversed(range(first)):
        row = _trimmed(_split(COMMENT.sub("", top[number]), delimiter))
        if len(row) == width:
            return Dialect(delimiter, row, number + 1)
    row = _trimmed(_split(top[first], delimiter))
    # pandas heads unnamed columns 0, 1, 2, ...
    counts = width > 2 and row == [str(place) for place in range(width)]
    return Dialect(delimiter, [], first + counts)


def _records(request: Request, dialect: Dialect) -> Iterator[Line]:
    """A quote that would swallow other rows refuses the file."""
    reader = _reader(islice(_lines(request), dialect.skipped, None), dialect.delimiter)
    last = dialect.skipped
    advice = 'Remove the stray ", or double it inside a quoted cell.'
    try:
        for row in reader:
            first, last = last + 1, dialect.skipped + reader.line_num
            # A cell may span lines, as a note does. Rows of numbers in it were swallowed.
            inner = "".join(row).splitlines()[1:] if last > first else ()
            if any(sum(map(_is_number, each.split(dialect.delimiter))) > 1 for each in inner):
                raise request.refuse(f"a quote on line {first} runs on to line {last}. {advice}")
            yield last, row
    except csv.Error as error:
        raise request.refuse(
            f"line {last + 1} has a quote that is not closed properly ({error}). {advice}"
        ) from None


def _rows(request: Request, dialect: Dialect) -> Iterator[Line]:
    """The records, without empty rows, comments and repeats of the header."""
    header = [tidy(cell) for cell in dialect.header]
    for line, row in _records(request, dialect):
        if not any(map(str.strip, row)):
            continue
        # A line with numbers in its cells is no comment: "#3" may be an episode, "#N/A" a label.
        if COMMENT.match(row[0]) and sum(map(_is_number, row)) < 2:
            continue
        if header and tidy(row[0]) == header[0] and [*map(tidy, _trimmed(row))] == header:
            continue
        yield line, row


def _padded(request: Request, rows: Iterable[Line], width: int, fewest: int) -> list[Line]:
    rows = list(rows)
    for line, row in rows:
        if len(row) < fewest or any(map(str.strip, row[width:])):
            raise request.refuse(
                f"line {line} has {len(row)} cells where {width} are due. Mend or remove it."
            )
        row += [""] * (width - len(row))
    return rows


def _blocks(
    request: Request, rows: Iterator[Line], header: list[str], places: dict[str, list[int]]
) -> Iterator[Rows]:
    cells, width = Cells(request), len(header)
    # Some programs leave out empty cells at the end of a row; of ours, only labels may be empty.
    fewest = 1 + max(max(each) for role, each in places.items() if role not in MAY_BE_EMPTY)
    latest: deque[Line] = deque(maxlen=COMPARED_ROWS)
    while block := _padded(request, islice(rows, max(1, 20 * BLOCK_ROWS // width)), width, fewest):
        latest.extend(block[-COMPARED_ROWS:])
        lines = [line for line, _ in block]
        columns = list(zip(*(row for _, row in block)))
        values: Rows = {}
        for role, each in places.items():
            if role in (*NAME_ROLES, "timestamp"):
                values[role] = np.array([cell.strip() or None for cell in columns[each[0]]], object)
                continue
            is_flag = role in (*FLAG_ROLES, "success", *MARKS)
            parsed = [cells.numbers(columns[p], lines, header[p], is_flag) for p in each]
            values[role] = np.column_stack(parsed) if role in WIDE_ROLES else parsed[0]
        yield values | {"line": np.array(lines)}
    cells.finish()
    if len(latest) > 1:
        _refuse_totals(request, *latest[-1], above=latest[-2][1])
    if latest and any(width - 1 in each for role, each in places.items() if role != "timestamp"):
        _require_whole_end(request, latest[-1][0], [row[width - 1] for _, row in latest])


def _refuse_totals(request: Request, line: int, row: list[str], above: list[str]) -> None:
    """A spreadsheet's last row may sum up the others, and would pass for one more step."""
    for cell, before in zip(row, above):
        if TOTALS.fullmatch(cell.strip()) and cell != before:
            raise request.refuse(f"line {line} has {cell!r}, so it is no step. Remove that line.")


def _require_whole_end(request: Request, line: int, column: list[str]) -> None:
    """Refuse a file that seems to be cut off inside its last number, the end of this `column`."""
    with request.path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if not file.read().isdigit() and not column[-1].endswith((".", ",")):
            return
    if looks_cut_off(column[-1], column[:-1]):
        raise request.refuse(
            f"ends on line {line} with {column[-1][:40]!r} and no line break, and the numbers "
            "above it are longer, so it seems to be cut off. Copy it again or, if it is whole, "
            "add a line break at its end."
        )
