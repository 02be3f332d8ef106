"""Write the pages under docs/ that come from the code and the committed records."""

from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import standings
from tools import cards, reproduction

DOCS = cards.ROOT / "docs"


def pages() -> dict[str, str]:
    boards = standings(committed.read()[0], whole=True)
    return {"cards.md": cards.as_page(boards), "reproduction.md": reproduction.as_page(boards)}


if __name__ == "__main__":
    for name, page in pages().items():
        (DOCS / name).write_text(page, "utf-8")
