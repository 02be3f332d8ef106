"""Where `adapt` and `predict` write, which is never over or among a user's own files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import cache_folder, refuse_foreign


@dataclass(frozen=True)
class Outputs:
    table: Path | None
    model: Path | None = None

    @property
    def report(self) -> Path | None:
        return self.table and self.table.with_suffix(".html")

    def check(self, folders: Sequence[Path], files: Sequence[Path | None]) -> None:
        """Before any work is done, given the inputs."""
        if self.table and not self.table.name:
            raise InputError(
                f"--out {self.table} is a folder. Name a file, such as predictions.csv."
            )
        marks = [
            (self.table, "path,label,confidence,unknown_score,rejected"),
            (self.report, 'content="shiftbench"'),
            (self.model, '"shiftbench":'),
        ]
        taken = {file.resolve() for file in files if file}
        for folder in folders:
            if cache_folder().resolve().is_relative_to(folder):
                raise InputError(f"The cache is within {folder}. Point SHIFTBENCH_CACHE elsewhere.")
        for file, mark in marks:
            if file is None:
                continue
            if inside := [folder for folder in folders if file.resolve().is_relative_to(folder)]:
                raise InputError(
                    f"{file} is within {inside[0]}, which is only read. Name another place."
                )
            if file.resolve() in taken:
                raise InputError(f"{file} would serve two purposes. Give each file its own name.")
            taken.add(file.resolve())
            if file.is_dir():
                raise InputError(f"{file} is a folder. Name a file.")
            message = f"{file} exists, and is not shiftbench's. Move it, or name another."
            refuse_foreign(file, mark, message)
