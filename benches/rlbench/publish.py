"""Copies the tables and the plot of the last run into docs/performance.md."""

import json
import re
import shutil
import sys

from .run import OUT, ROOT

TABLES = OUT / "tables.json"
PLOT = OUT / "performance.png"

_PAGE = ROOT / "docs/performance.md"
_PLACE = re.compile(r"(<!-- bench:(\S+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def main() -> None:
    tables = json.loads(TABLES.read_text()) if TABLES.exists() else {}
    page = _PAGE.read_text(encoding="utf-8")
    if missing := [place[2] for place in _PLACE.finditer(page) if place[2] not in tables]:
        sys.exit(f"The last run lacks {', '.join(missing)}. Run `make bench` without ONLY first.")
    page = _PLACE.sub(lambda place: f"{place[1]}\n{tables[place[2]]}\n\n{place[3]}", page)
    _PAGE.write_text(page, encoding="utf-8")
    shutil.copy(PLOT, ROOT / "docs/images" / PLOT.name)


if __name__ == "__main__":
    main()
