"""Rewrite the generated parts of the manual: `python scripts/manual`, or with `--check` compare.

A part stands between `<!-- NAME -->` and `<!-- end -->`, and is the result of the function NAME.
"""

import re
import sys
from pathlib import Path

import results
import settings

DOCS = Path(__file__).parents[2] / "docs"
PART = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.S)


def generated(page: Path) -> str:
    module = settings if page.stem == "settings" else results
    return PART.sub(
        lambda part: f"<!-- {part[1]} -->\n{getattr(module, part[1])()}\n<!-- end -->",
        page.read_text(),
    )


for page in sorted(DOCS.glob("*.md")):
    if (text := generated(page)) != page.read_text():
        if "--check" in sys.argv:
            sys.exit(f"docs/{page.name} is out of date. Run `python scripts/manual`.")
        page.write_text(text)
