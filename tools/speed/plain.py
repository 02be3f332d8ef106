"""DANCE and feature extraction as they are usually written, to be timed against.

Nothing here uses the suite's methods, samplers or caches.
"""

import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler
from torchvision import transforms

BACKBONE = "resnet50.tv_in1k"


class Files(Dataset[tuple[Tensor, Tensor]]):
    """Images that Pillow decodes and resizes each time, with a label or a row for each."""

    def __init__(self, files: Sequence[Path], tags: Tensor, augment: bool) -> None:
        self.files, self.tags = files, tags
        crop = [transforms.RandomHorizontalFlip(), transforms.RandomCrop(224)]
        self.transform = transforms.Compose(
            [
                transforms.Resize((256, 256)),
                *(crop if augment else [transforms.CenterCrop(224)]),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, i: int) -> tuple[Tensor, Tensor]:
        return self.transform(Image.open(self.files[i]).convert("RGB")), self.tags[i]


def weights_file() -> Path | None:
    """Return the .safetensors file of ResNet-50's weights that SHIFTBENCH_WEIGHTS names, if any."""
    name = os.environ.get("SHIFTBENCH_WEIGHTS")
    return Path(name).expanduser() if name else None


def network() -> nn.Module:
    file = weights_file()
    source = {"file": str(file)} if file else None
    return timm.create_model(
        BACKBONE, pretrained=True, pretrained_cfg_overlay=source, num_classes=0
    )


@torch.no_grad()
def extract(model: nn.Module, files: Sequence[Path]) -> Tensor:
    loader = DataLoader(Files(files, torch.arange(len(files)), augment=False), batch_size=32)
    device = next(model.parameters()).device
    return torch.cat([model.eval()(images.to(device)) for images, _ in loader]).cpu()


def frozen_dance(source: Tensor, labels: Tensor, target: Tensor, steps: int) -> Tensor:
    """The target's logits after training on features from two DataLoaders."""
    head = nn.Linear(source.shape[1], int(labels.max()) + 1, bias=False)
    optimizer = torch.optim.SGD(head.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: min(i / 50, (1 + math.cos(math.pi * i / steps)) / 2)
    )
    rows = TensorDataset(target, torch.arange(len(target)))
    batches = _batches(TensorDataset(source, labels), labels, rows, size=32, workers=0)
    bank = torch.zeros_like(target)
    for _ in range(steps):
        batch = next(batches)
        optimizer.zero_grad()
        loss, features = _dance_loss(nn.Identity(), head, bank, *batch)
        loss.backward()
        optimizer.step()
        bank[batch[3]] = features
        schedule.step()
    with torch.no_grad():
        return F.normalize(target) @ F.normalize(head.weight).T / 0.05


def finetune_dance_ms(source: Sequence[Path], labels: Tensor, target: Sequence[Path]) -> float:
    """Milliseconds a step on a GPU: Pillow loaders with four workers each, and eager fp16."""
    model, head = network().cuda(), nn.Linear(2048, int(labels.max()) + 1, bias=False).cuda()
    groups: list[dict[str, Any]] = [
        {"params": model.parameters(), "lr": 0.001},
        {"params": head.parameters()},
    ]
    optimizer = torch.optim.SGD(groups, 0.01, momentum=0.9, weight_decay=5e-4, nesterov=True)
    scaler = torch.amp.GradScaler()
    rows = Files(target, torch.arange(len(target)), augment=False)
    batches = _batches(Files(source, labels, augment=True), labels, rows, size=36, workers=4)
    bank = torch.zeros(len(target), 2048).cuda()

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            batch = [part.cuda() for part in next(batches)]
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss, features = _dance_loss(model, head, bank, *batch)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            bank[batch[3]] = features.float()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds(20)
    return 1000 * seconds(100) / 100


def _batches(
    source: Dataset[Any], labels: Tensor, target: Dataset[Any], size: int, workers: int
) -> Iterator[list[Tensor]]:
    def forever(data: Dataset[Any], **order: Any) -> Iterator[list[Tensor]]:
        loader = DataLoader(data, size, drop_last=True, num_workers=workers, **order)
        while True:
            yield from loader

    balanced = WeightedRandomSampler((1 / labels.bincount()[labels]).tolist(), len(labels))
    pairs = zip(forever(source, sampler=balanced), forever(target, shuffle=True), strict=False)
    return (first + second for first, second in pairs)


def _dance_loss(
    model: nn.Module, head: nn.Linear, bank: Tensor, *batch: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss, and the target's features for the bank."""
    source, labels, target, rows = batch
    head.weight.data = F.normalize(head.weight.data)
    classification = F.cross_entropy(head(F.normalize(model(source))) / 0.05, labels)
    features = F.normalize(model(target))
    logits = head(features) / 0.05
    to_bank = features @ bank.T / 0.05
    to_bank[:, rows] = -20
    to_batch = (features @ features.T / 0.05).fill_diagonal_(-20)
    clustering = _entropy(torch.cat([logits, to_bank, to_batch], 1)).mean()
    separation = -(_entropy(logits) - math.log(head.out_features) / 2).abs().clamp(min=0.5).mean()
    return classification + 0.05 * (clustering + separation), features.detach()


def _entropy(logits: Tensor) -> Tensor:
    p = logits.softmax(1)
    return -(p * (p + 1e-5).log()).sum(1)
