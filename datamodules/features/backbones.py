"""Build a backbone's network, and run it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from torch import Tensor, nn

from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.features.backbone_spec import SMALL_CNN, BackboneInfo, BackboneSpec
from shiftbench.datamodules.features.devices import bf16_autocast, local_device
from shiftbench.datamodules.hashing import checksum, fingerprint
from shiftbench.datamodules.loading.inputs import Inputs


@dataclass(frozen=True, kw_only=True)
class ModuleSpec(BackboneSpec):
    """A user's own `nn.Module` as a backbone. It runs in the Trainer's precision."""

    network: nn.Module = field(compare=False)
    facts: BackboneInfo

    @classmethod
    def of(cls, network: nn.Module, default: BackboneInfo) -> Self:
        """Describe a copy of the network. Unless it is timm's, its input is that of `default`."""
        network = copy.deepcopy(network).cpu()
        facts = default
        if isinstance(config := getattr(network, "pretrained_cfg", None), Mapping):
            facts = _timm_info(network, config)
        output = probe(network, facts.input_size)
        # Its output is part of its name, so that an edit to `forward` spoils the cached features.
        weights = f"module:{fingerprint(_weights_digest(network), output.numpy().tobytes())}"
        facts = replace(facts, width=output.shape[1], has_imagenet_head=False)
        return cls(type(network).__name__, None, weights, network=network, facts=facts)

    @property
    def info(self) -> BackboneInfo:
        return self.facts

    @property
    def is_large(self) -> bool:
        return False


def load_network(spec: BackboneSpec, pretrained: bool = True) -> nn.Module:
    """Return a new copy of the backbone's network, which maps images to [B, width] features."""
    if isinstance(spec, ModuleSpec):
        return copy.deepcopy(spec.network)
    return copy.deepcopy(_network(spec, pretrained))


def run_network(network: nn.Module, images: Tensor, bf16: bool, compiled: bool = False) -> Tensor:
    """Return the features of a batch of images, in the images' own dtype."""
    with bf16_autocast(images, bf16):
        return (_compiled_forward() if compiled else _forward)(network, images).to(images.dtype)


@torch.no_grad()
def extract_features(spec: BackboneSpec, images: Inputs) -> Tensor:
    """Return the [N, width] features that the pretrained backbone gives these images."""
    device = local_device()
    network = _extractor(spec, device)
    images.move(device)
    return images.encode(lambda x: run_network(network, x, spec.is_large), spec.info.width, device)


@lru_cache(maxsize=1)
def imagenet_head(spec: BackboneSpec) -> Tensor | None:
    """Return the [1000, width + 1] pretrained classifier, biases last, if the network has one."""
    if not spec.has_imagenet_head:
        return None
    layer = _timm_model(spec, classes=1000).get_classifier()
    if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.bias is None:
        return None
    return torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1).detach()


def weights_checksum(spec: BackboneSpec) -> str | None:
    """Return the SHA-256 of a backbone's file or of its tag's, or None if that cannot be had."""
    if spec.file or spec.tag == SMALL_CNN:
        return spec.weights if spec.file else None
    import timm
    from huggingface_hub import hf_hub_download

    repository = getattr(timm.get_pretrained_cfg(spec.tag), "hf_hub_id", None)
    try:
        return repository and checksum(Path(hf_hub_download(repository, "model.safetensors")))
    except Exception:  # The hub's client raises errors of many kinds.
        return None


def _weights_digest(network: nn.Module) -> str:
    """Return a name for the values of a network's weights, whichever file they came from."""
    tensors = [value for value in network.state_dict().values() if isinstance(value, Tensor)]
    return fingerprint(*(t.cpu().flatten().view(torch.uint8).numpy().tobytes() for t in tensors))


@torch.no_grad()
def probe(network: nn.Module, size: int) -> Tensor:
    """Return the [2, width] features of two fixed images of this size. The network is unchanged."""
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        output = copy.deepcopy(network).cpu().eval()(images)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The backbone fails on images of {size}×{size}: {error}") from error
    if not isinstance(output, Tensor) or output.ndim != 2:
        form = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)
        raise InputError(f"A backbone must return [B, D] features, and this one returns {form}.")
    return output


def describe_tag(tag: str) -> dict[str, Any] | str:
    """Return the fields of a timm tag's `BackboneInfo`, or a message if timm has no such tag."""
    import timm

    family = timm.list_pretrained(f"{tag.partition('.')[0]}.*")
    if not family:
        return f"timm has no model {tag!r}. A backbone is a tag such as resnet50.tv_in1k."
    if tag not in family:
        return f"{tag!r} is not a full timm tag. Choose from: {', '.join(family)}."
    with torch.device("meta"):
        network: Any = timm.create_model(tag, num_classes=0, **_size_option(tag))
    return vars(_timm_info(network, network.pretrained_cfg))


def _timm_info(network: Any, config: Mapping[str, Any]) -> BackboneInfo:
    patches = getattr(getattr(network, "patch_embed", None), "img_size", None)
    fixed = bool(config.get("fixed_input_size"))
    return BackboneInfo(
        width=network.head_hidden_size,
        input_size=patches[-1] if fixed and patches else config["input_size"][-1],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        interpolation=config["interpolation"],
        fixed_input_size=fixed,
        has_imagenet_head=config["num_classes"] == 1000,
    )


def _size_option(tag: str) -> dict[str, Any]:
    """DINOv2 is run at 224 pixels, as in UniOOD, and not at timm's 518."""
    return {"img_size": 224} if "dinov2" in tag else {}


def _forward(network: nn.Module, images: Tensor) -> Tensor:
    return network(images)


@cache
def _compiled_forward() -> Any:
    """All copies of one architecture share the compiled code, so a worker compiles only once."""
    return torch.compile(_forward, dynamic=False)


@lru_cache(maxsize=1)
def _extractor(spec: BackboneSpec, device: torch.device) -> nn.Module:
    return load_network(spec).to(device).eval()


@lru_cache(maxsize=1)
def _network(spec: BackboneSpec, pretrained: bool) -> nn.Module:
    network = _small_cnn() if spec.tag == SMALL_CNN else _timm_model(spec, 0, pretrained)
    return network.to(memory_format=torch.channels_last)


def _timm_model(spec: BackboneSpec, classes: int, pretrained: bool = True) -> Any:
    import timm

    source = {"file": str(spec.file), "custom_load": False} if spec.file else None
    try:
        with torch.random.fork_rng(devices=[]):  # A run must not depend on what was loaded before.
            network = timm.create_model(
                spec.tag,
                pretrained=pretrained,
                pretrained_cfg_overlay=source,
                num_classes=classes,
                **_size_option(spec.tag),
            )
    except Exception as error:  # The hub's client and timm raise errors of many kinds.
        cause = f"{type(error).__name__}: {str(error)[:300]}"
        if spec.file:
            raise InputError(f"{spec.file} does not hold {spec.tag}. {cause}") from error
        raise InputError(
            f"Cannot fetch the weights of {spec.tag}. {cause}\nWithout a network, copy "
            f"model.safetensors from https://huggingface.co/timm/{spec.tag} and pass --weights."
        ) from error
    if spec.file and pretrained:  # timm leaves the layers that a file lacks at random.
        with safe_open(spec.file, "pt") as stored:
            if missing := dict(network.named_parameters()).keys() - stored.keys():
                raise InputError(
                    f"{spec.file} does not hold {spec.tag}: it lacks {some(missing, 3)}."
                )
    return network


def _small_cnn() -> nn.Module:
    """Return two convolutions for 8×8 pictures, with the same random weights every time."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.MaxPool2d(2),
            nn.Flatten(),
        )
