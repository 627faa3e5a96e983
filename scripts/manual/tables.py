"""Tables in Markdown."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |"
        for line in (header, *rows)
    )
    return "\n".join([first, "|" + "---|" * len(header), *others])
