"""Write `results.csv` and each `board.md` of a sweep's folder."""

from collections.abc import Sequence

from shiftbench.benchmark.report.tables import as_markdown
from shiftbench.benchmark.results.boards import Standings, standings
from shiftbench.benchmark.results.records import Run, table
from shiftbench.benchmark.results.runs_folder import Records, RunsFolder, board_name
from shiftbench.benchmark.results.text import write_csv
from shiftbench.datamodules.files import DRAFTS, write_text


def write_tables(
    folder: RunsFolder, runs: Sequence[Run]
) -> tuple[Records, list[Standings], list[str]]:
    """Return the records, their boards and the faults, once no result clashes with these runs."""
    with folder.settled(runs) as (records, faults):
        for draft in [*folder.root.glob(DRAFTS), *folder.root.glob(f"*+*/{DRAFTS}")]:
            draft.unlink()
        write_csv(folder.root / "results.csv", table(records.values()))
        tables = standings(records.values())
        boards = {folder.root / board_name(its.board) / "board.md": its for its in tables}
        for emptied in set(folder.root.glob("*+*/board.md")) - set(boards):
            emptied.unlink()
        for file, board in boards.items():
            write_text(file, as_markdown(board))
    return records, tables, faults
