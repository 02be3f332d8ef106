"""Answer a command again without importing Lightning, which alone takes seconds.

A sweep that ends well leaves a receipt: what it printed, and a stamp of every file that its plan or
its tables came from. Any doubt means no receipt, and then the sweep is planned as usual.
"""

import json
import os
import stat
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmark import terminal
from benchmark.options import Options
from datamodules.datasets.catalogue import cards
from datamodules.files import cache_folder, data_folder, write_text
from datamodules.hashing import fingerprint

ROOT = Path(__file__).parents[2]
IMPORTED = time.time_ns()
"""A file that has changed since may not be the one that was read."""


@dataclass
class Receipt:
    options: Options
    notices: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    stamp: str | None = None

    @property
    def file(self) -> Path:
        asked = self.options.model_dump_json(exclude={"jobs"})
        place = Path.cwd(), data_folder(self.options.data), ROOT, sys.prefix
        return cache_folder() / "receipts" / f"{fingerprint(asked, *map(str, place))}.json"

    def say(self, line: str) -> None:
        terminal.console(stderr=True).print(line)
        self.notices.append(line)

    def planned(self, read: Sequence[Path]) -> None:
        """Given the datasets' folders and the options' files, before any run begins."""
        options = self.options
        benchmarks = all(any(c.answers_to(d) for c in cards().values()) for d in options.dataset)
        # A user's code, or a list of images, may bring in files from anywhere.
        if benchmarks and not (options.wandb or any(":" in name for name in options.method)):
            named = filter(None, [options.features, options.weights, options.split])
            code = (ROOT / package for package in ("benchmark", "datamodules", "methods"))
            self.inputs = sorted({str(path) for path in (*read, *named, *code)})
            stamps = self._stamps(self.inputs)
            made_here = str(cache_folder().resolve())  # `digits` is, by this very sweep.
            if all(changed < IMPORTED or path.startswith(made_here) for path, changed in stamps):
                self.stamp = fingerprint(repr(stamps))

    def write(self, boards: Sequence[terminal.Board], closing: str) -> None:
        if self.stamp:
            content = {"inputs": self.inputs, "stamps": [self.stamp, self._of_results()]}
            printed = {"notices": self.notices, "boards": list(map(asdict, boards))}
            with suppress(OSError):  # A shared cache may be read-only.
                write_text(self.file, json.dumps(content | printed | {"closing": closing}))

    def replay(self) -> bool:
        """Whether nothing has changed, in which case the boards have now been printed."""
        if not self.file.exists():
            return False
        found = json.loads(self.file.read_bytes())
        if found["stamps"] != [
            fingerprint(repr(self._stamps(found["inputs"]))),
            self._of_results(),
        ]:
            return False
        errors = terminal.console(stderr=True)
        errors.print(*found["notices"], sep="\n")
        for board in found["boards"]:
            terminal.Board(**board).print(terminal.console())
        errors.print(found["closing"])
        return True

    def _stamps(self, inputs: Sequence[str]) -> list[tuple[str, int]]:
        """Also of which libraries are installed, and of which datasets are there."""
        shallow = [Path(sysconfig.get_path("purelib")), *data_folder(self.options.data).glob("*")]
        found = [(str(path), path.stat().st_ctime_ns) for path in shallow if path.exists()]
        return sorted(found + [stamp for path in inputs for stamp in _changes(path)])

    def _of_results(self) -> str:
        out = self.options.out
        files = [out / "results.csv", *out.glob("*+*/board.md"), *out.glob("*/*/*/record.json")]
        return fingerprint(repr(sorted(it for file in files for it in _changes(str(file)))))


def _changes(path: str) -> Iterator[tuple[str, int]]:
    """Each file at or below the path with its ctime, which no write leaves as it was."""
    waiting, seen = [path], set()
    while waiting:
        try:
            status = os.stat(path := waiting.pop())  # noqa: PTH116 (pathlib is 5× slower)
        except OSError:
            continue
        if not stat.S_ISDIR(status.st_mode):
            yield f"{path} {status.st_ino}", status.st_ctime_ns
        elif (status.st_dev, status.st_ino) not in seen:  # Links may form a loop.
            seen.add((status.st_dev, status.st_ino))
            with suppress(OSError):
                waiting += sorted(it.path for it in os.scandir(path) if it.name != "__pycache__")
