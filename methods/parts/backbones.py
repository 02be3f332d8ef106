"""Name a backbone, say how it looks at images, and load it."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, cast

import timm
import torch
from safetensors import SafetensorError, safe_open
from timm.models import PretrainedCfg
from torch import Tensor, nn

from datamodules.errors import InputError, some
from datamodules.hashing import checksum
from datamodules.images import View
from methods.parts.encoders import Backbone

SMALL_CNN = "small-cnn"
"""The built-in network for `digits`. It is not pretrained, and needs no download."""


@dataclass(frozen=True)
class BackboneSpec:
    """A full timm tag, or `small-cnn`, and where its weights come from."""

    tag: str
    file: Path | None = None
    weights: str = ""
    """The tag, or the SHA-256 of the file: what records and caches know the weights by."""

    @classmethod
    def find(cls, tag: str, file: Path | None = None) -> Self:
        if tag != SMALL_CNN:
            _config(tag)
        elif file:
            raise InputError(f"{SMALL_CNN} takes no --weights. Name their model with --backbone.")
        if file is None:
            return cls(tag, None, tag)
        try:
            with safe_open(file, "pt"):
                weights = checksum(file)
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"Cannot read {file} as safetensors: {error}. Pickles (.pth, .pt, .bin) are never "
                f"opened; use model.safetensors from https://huggingface.co/timm/{tag}."
            ) from error
        if file.suffix != ".safetensors":
            raise InputError(f"The name of {file} must end in .safetensors.")
        return cls(tag, file.resolve(), weights)

    @property
    def width(self) -> int:
        """Of its features. No weights are loaded to find it."""
        with torch.device("meta"):
            if self.tag == SMALL_CNN:
                return _small_cnn()[1]
            return cast(int, timm.create_model(self.tag, num_classes=0).head_hidden_size)

    @property
    def has_imagenet_head(self) -> bool:
        return self.tag in timm.list_pretrained() and _config(self.tag).num_classes == 1000

    def view(self, finetune: bool) -> View:
        """The papers' 256-pixel squash and 224 crop. Frozen transformers get UniOOD's input."""
        if self.tag == SMALL_CNN:
            return View(size=8, crop=8, mean=(0.3,) * 3, std=(0.4,) * 3)
        config = _config(self.tag)
        crop = 224 if "dinov2" in self.tag else config.input_size[-1]
        view = View(round(crop / 0.875), crop, config.mean, config.std, config.interpolation)
        if config.fixed_input_size and not finetune:
            return replace(view, size=crop, keep_aspect=True)
        return view


def load_backbone(spec: BackboneSpec) -> Backbone:
    """The backbone as pretrained. A process keeps it, and so its compiled code, between runs."""
    backbone = _build(spec)
    backbone.reset()
    return backbone


@lru_cache(maxsize=1)
def imagenet_head(spec: BackboneSpec) -> Tensor | None:
    """[1000, width + 1] The pretrained classifier, if the tag names a network that has one."""
    if not spec.has_imagenet_head:
        return None
    with torch.random.fork_rng(devices=[]):  # A run must not depend on what was loaded before.
        layer = _pretrained(spec, 1000).get_classifier()
    if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.bias is None:
        return None
    return torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1).detach()


@lru_cache(maxsize=1)
def _build(spec: BackboneSpec) -> Backbone:
    if spec.tag == SMALL_CNN:
        return Backbone(*_small_cnn(), large=False)
    network = _pretrained(spec, 0)
    return Backbone(network, network.head_hidden_size, imagenet_head=partial(imagenet_head, spec))


def _pretrained(spec: BackboneSpec, classes: int) -> Any:
    size: dict[str, Any] = {"img_size": spec.view(False).crop} if "dinov2" in spec.tag else {}
    source = {"file": str(spec.file), "custom_load": False} if spec.file else None
    try:
        network = timm.create_model(
            spec.tag, pretrained=True, pretrained_cfg_overlay=source, num_classes=classes, **size
        )
    except Exception as error:  # The hub's client and timm raise errors of many kinds.
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        if spec.file:
            raise InputError(f"{spec.file} does not hold {spec.tag}. {cause}") from error
        raise InputError(
            f"Cannot fetch the weights of {spec.tag}. {cause}\nWithout a network, copy "
            f"model.safetensors from https://huggingface.co/timm/{spec.tag} and pass --weights."
        ) from error
    if spec.file:  # timm leaves the layers that a file lacks at random, and only logs it.
        with safe_open(spec.file, "pt") as stored:
            if missing := dict(network.named_parameters()).keys() - stored.keys():
                raise InputError(
                    f"{spec.file} does not hold {spec.tag}: it lacks {some(missing, 3)}."
                )
    return network


def _config(tag: str) -> PretrainedCfg:
    family = timm.list_pretrained(f"{tag.partition('.')[0]}.*")
    if tag not in family:
        raise InputError(
            f"{tag!r} is not a full timm tag. Choose from: {', '.join(family)}."
            if family
            else f"timm has no model {tag!r}. A backbone is a tag such as resnet50.tv_in1k."
        )
    config = timm.get_pretrained_cfg(tag)
    assert config is not None
    return config


def _small_cnn() -> tuple[nn.Module, int]:
    """Two convolutions for 8×8 pictures, with the same random weights every time."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.MaxPool2d(2),
            nn.Flatten(),
        )
    return network, 32 * 4 * 4
