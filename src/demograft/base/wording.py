"""How numbers are put into words, alike in every command and page."""


def return_text(value: float) -> str:
    """With two decimals up to 1, where a sparse task's returns lie, and one beyond."""
    return f"{value:z,.{2 if abs(value) <= 1 else 1}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
