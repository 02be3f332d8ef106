"""Name a backbone, and say what is known of it without importing torch."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from safetensors import SafetensorError, safe_open

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import cached_json
from shiftbench.datamodules.hashing import checksum
from shiftbench.datamodules.images import Preprocessing
from shiftbench.datamodules.subprocesses import call_with_torch

SMALL_CNN = "small-cnn"
"""The built-in network for `digits`. It is not pretrained, and needs no download."""
GIVEN_FEATURES = "given features"
"""Stands for the weights, where features come from a file."""


@dataclass(frozen=True)
class BackboneInfo:
    """The facts about a network that planning needs."""

    width: int
    """The length of its features."""
    input_size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"
    fixed_input_size: bool = False
    has_imagenet_head: bool = False
    crop_share: float = 0.875
    """The side of the crop, as a share of the side of the resized image."""


KNOWN = {
    SMALL_CNN: BackboneInfo(512, 8, (0.3,) * 3, (0.4,) * 3, crop_share=1),
    "resnet50.tv_in1k": BackboneInfo(2048, has_imagenet_head=True),
    "vit_small_patch14_dinov2.lvd142m": BackboneInfo(
        384, interpolation="bicubic", fixed_input_size=True
    ),
    "vit_large_patch14_dinov2.lvd142m": BackboneInfo(
        1024, interpolation="bicubic", fixed_input_size=True
    ),
}
"""The backbones of the boards, which a test compares with timm. timm is asked about any other."""


@dataclass(frozen=True)
class BackboneSpec:
    """A full timm tag, or `small-cnn`, and where its weights come from."""

    tag: str
    file: Path | None = None
    weights: str = ""
    """The tag, or the SHA-256 of the file. Records and caches know the weights by this."""

    @classmethod
    def find(cls, tag: str, file: Path | None = None) -> Self:
        """Return the spec of a tag and a file of weights, or raise if either cannot be used."""
        _info(tag)
        if file is None:
            return cls(tag, None, tag)
        if tag == SMALL_CNN:
            raise InputError(f"{SMALL_CNN} takes no --weights. Name their model with --backbone.")
        try:
            with safe_open(file, "np"):
                weights = checksum(file)
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"Cannot read {file} as safetensors: {error}. Pickles (.pth, .pt, .bin) are never "
                f"opened; use model.safetensors from https://huggingface.co/timm/{tag}."
            ) from error
        if file.suffix != ".safetensors":
            raise InputError(f"The name of {file} must end in .safetensors.")
        # timm goes by the suffix, which the target of a link in the Hugging Face cache lacks.
        return cls(tag, file.absolute(), weights)

    @property
    def info(self) -> BackboneInfo:
        return _info(self.tag)

    @property
    def is_large(self) -> bool:
        """Whether it runs in bf16, and is worth compiling."""
        return self.tag != SMALL_CNN

    @property
    def has_imagenet_head(self) -> bool:
        """Whether the tag names a network with an ImageNet classifier. It may name none at all."""
        try:
            return "." in self.tag and self.info.has_imagenet_head
        except InputError:
            return False

    def preprocessing(self, finetune: bool) -> Preprocessing:
        """Return the papers' resizing and crop, or UniOOD's for a frozen transformer."""
        info = self.info
        size = round(info.input_size / info.crop_share)
        usual = Preprocessing(size, info.input_size, info.mean, info.std, info.interpolation)
        if info.fixed_input_size and not finetune:
            return replace(usual, size=info.input_size, keep_aspect=True)
        return usual


@cache
def _info(tag: str) -> BackboneInfo:
    if tag in KNOWN:
        return KNOWN[tag]
    facts = cached_json(
        "backbones",
        [tag, version("timm"), version("shiftbench")],
        lambda: call_with_torch("shiftbench.datamodules.features.backbones", "describe_tag", tag),
    )
    if isinstance(facts, str):
        raise InputError(facts)
    return BackboneInfo(**facts | {"mean": tuple(facts["mean"]), "std": tuple(facts["std"])})
