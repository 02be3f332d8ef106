"""Which classes each domain has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Split:
    """A named division of classes. Classes in none of its parts are left out of both domains."""

    name: str
    shared: tuple[str, ...]
    source_private: tuple[str, ...] = ()
    target_private: tuple[str, ...] = ()

    @property
    def counts(self) -> str:
        """Shared / source-private / target-private, as papers write it."""
        return f"{len(self.shared)}/{len(self.source_private)}/{len(self.target_private)}"
