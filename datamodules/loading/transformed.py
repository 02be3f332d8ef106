"""Images that go through a user's torchvision transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.images import Preprocessing
from shiftbench.datamodules.loading.inputs import Inputs
from shiftbench.datamodules.loading.sampling import Crop
from shiftbench.datamodules.loading.storage import Storage
from shiftbench.datamodules.task import Ints

Transform = Callable[[Image.Image], Any]

NOT_AUGMENTED = -1
PROBES = 8
"""How often a transform is tried, to find out whether it is random and how it normalises."""


class TransformedImages(Inputs):
    """[N, size, size, 3] bytes. An image's indices are its row and the seed of its transform.

    A transform takes the PIL image that is in the cache. If it returns floats, they are the
    network's input. If it returns an image or bytes, they are centre-cropped and normalised.

    `transform` augments. The images that are not augmented get `test_transform`, which by default
    is `transform` if that is not random, and otherwise nothing.
    """

    def __init__(
        self,
        storage: Storage,
        preprocessing: Preprocessing,
        transform: Transform | None,
        test_transform: Transform | None,
    ) -> None:
        super().__init__(storage)
        self.preprocessing = preprocessing
        self.transform = transform or test_transform
        self.test_transform = test_transform or self._default_test_transform()

    def indices(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        if rng is None:
            return np.stack([rows, np.full_like(rows, NOT_AUGMENTED)], axis=-2)
        return np.stack([rows, rng.integers(2**31, size=rows.shape)], axis=-2)

    def gather(self, indices: Tensor) -> Tensor:
        values, places = self.storage.locate(indices[0])
        images = []
        with torch.random.fork_rng(devices=[]):
            for place, seed in zip(places.tolist(), indices[1].tolist(), strict=True):
                torch.default_generator.manual_seed(seed)
                transform = self.test_transform if seed == NOT_AUGMENTED else self.transform
                images.append(self._apply(transform, Image.fromarray(values[place].numpy())))
        crop = self.preprocessing.crop
        return torch.stack(images) if images else torch.empty(0, 3, crop, crop)

    def _apply(self, transform: Transform | None, image: Image.Image) -> Tensor:
        from torchvision.transforms.v2 import functional  # Importing it takes a second.

        result = transform(image) if transform else image
        if isinstance(result, Image.Image):
            result = functional.pil_to_tensor(result.convert("RGB"))
        if not isinstance(result, Tensor) or result.ndim != 3:
            raise InputError("A transform must return a PIL image or a [3, H, W] tensor.")
        result = result.as_subclass(Tensor)
        if result.is_floating_point():
            return result.float()
        crop = [min(side, self.preprocessing.crop) for side in result.shape[1:]]
        mean, std = list(self.preprocessing.mean), list(self.preprocessing.std)
        return functional.normalize(functional.center_crop(result, crop) / 255, mean, std)

    def _default_test_transform(self) -> Transform | None:
        """Try the transform on a black image, which cropping and colour jitter leave black."""
        black = Image.new("RGB", (self.preprocessing.size, self.preprocessing.size))
        with torch.random.fork_rng(devices=[]):
            before = torch.default_generator.manual_seed(0).get_state()
            outputs = [self._apply(self.transform, black) for _ in range(PROBES)]
            if torch.equal(before, torch.get_rng_state()):
                return self.transform
        plain = self._apply(None, black)
        for output in outputs:
            medians = output.flatten(1).median(1).values
            if output.shape == plain.shape and torch.allclose(medians, plain[:, 0, 0], atol=0.2):
                return None
        raise InputError(
            "`transform` is random, and its images differ from the backbone's own in size or in "
            "normalisation. Give a `test_transform` to match it, for the images that are scored."
        )
