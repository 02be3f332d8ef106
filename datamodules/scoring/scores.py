"""The metrics of one run, and the counts behind them."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    """Immutable data that refuses unknown fields, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Scores(StrictModel):
    """In per cent. Those that need unknown images, or new classes, are None without them."""

    accuracy: float
    class_accuracy: float
    accuracy_with_rejection: float
    os: float | None = None
    os_star: float | None = None
    unk: float | None = None
    h_score: float | None = None
    auroc: float | None = None
    oscr: float | None = None
    known_accuracy: float | None = None
    unknown_accuracy: float | None = None


class Counts(StrictModel):
    """Images by class, for the classes that the scored images have."""

    classes: list[str]
    images: list[int]
    correct: list[int]
    """Given their class and not rejected."""
    closest: list[int]
    """Given their class, whether rejected or not."""
    unknown_images: int
    unknown_rejected: int
