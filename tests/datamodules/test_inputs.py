import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as reference

from shiftbench.datamodules.images import BrokenImages, Preprocessing, decode
from shiftbench.datamodules.loading.inputs import Images
from tests.toys import picture

PREPROCESSING = Preprocessing(size=12, crop=8, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.25))
PIXELS = np.random.default_rng(0).integers(256, size=(5, 12, 12, 3), dtype="u1")


def normalised(image):
    return reference.normalize(reference.to_tensor(image), PREPROCESSING.mean, PREPROCESSING.std)


def test_one_gather_equals_torchvisions_crop_flip_and_normalisation():
    images = Images(PIXELS, PREPROCESSING, flip=True)
    indices = images.indices(np.arange(200) % 5, np.random.default_rng(0))
    batch = images.gather(torch.from_numpy(indices))
    assert batch.is_contiguous(memory_format=torch.channels_last)
    assert [set(line) for line in indices[1:]] == [set(range(5)), set(range(5)), {0, 1}]
    for ours, (row, top, left, flip) in zip(batch, indices.T.tolist(), strict=True):
        image = reference.crop(Image.fromarray(PIXELS[row]), top, left, 8, 8)
        torch.testing.assert_close(ours, normalised(reference.hflip(image) if flip else image))


def test_evaluation_takes_the_centre_of_every_image_once():
    pixels = np.random.default_rng(0).integers(256, size=(300, 12, 12, 3), dtype="u1")
    images = Images(pixels, PREPROCESSING, flip=True)
    ours = images.encode(torch.nn.Flatten(), 3 * 8 * 8, torch.device("cpu"))  # It takes 3 batches.
    theirs = [normalised(reference.center_crop(Image.fromarray(p), 8)) for p in pixels]
    torch.testing.assert_close(ours, torch.stack(theirs).flatten(1))


def test_digits_are_never_mirrored():
    assert (
        not Images(PIXELS, PREPROCESSING)
        .indices(np.zeros(100, int), np.random.default_rng(0))[3]
        .any()
    )


def test_decoding_equals_torchvisions_resize(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype="u1"))
    image.save(tmp_path / "a.png")
    assert np.array_equal(
        decode([tmp_path / "a.png"], PREPROCESSING)[0], reference.resize(image, (12, 12))
    )


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("L", 100, "PNG", (100, 100, 100)),
        ("I;16", 100 * 257, "PNG", (100, 100, 100)),
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("RGBA", (10, 20, 30, 255), "WEBP", (10, 20, 30)),
        ("P", (200, 0, 0), "GIF", (200, 0, 0)),
    ],
)
def test_images_are_read_as_a_person_sees_them(tmp_path, mode, colour, kind, expected):
    Image.new(mode, (16, 16), colour).save(tmp_path / "a.jpg", kind)
    assert np.allclose(decode([tmp_path / "a.jpg"], PREPROCESSING)[0], expected, atol=3)


def test_a_photo_is_turned_upright(tmp_path):
    upright = Image.fromarray(PIXELS[0])
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(decode([tmp_path / "a.png"], PREPROCESSING)[0], upright)


def test_every_broken_image_is_named(tmp_path):
    Image.fromarray(PIXELS[0]).resize((99, 99)).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    (tmp_path / "empty.jpg").touch()
    picture(tmp_path / "fine.png", 1)
    with pytest.raises(BrokenImages) as caught:
        decode(sorted(tmp_path.iterdir()), PREPROCESSING, threads=2)
    assert len(caught.value.faults) == 2
    assert "cut.jpg" in str(caught.value)
    assert "empty.jpg" in str(caught.value)


def test_a_resized_crop_equals_torchvisions_away_from_its_border():
    images = Images(PIXELS, PREPROCESSING, flip=True)
    indices = images.indices(np.arange(300) % 5, np.random.default_rng(0), "resized")
    areas = indices[4] * indices[5] / 144
    assert (areas.min(), areas.max()) == (pytest.approx(0.08, abs=0.03), pytest.approx(1, abs=0.1))
    batch = images.gather(torch.from_numpy(indices))
    assert batch.is_contiguous(memory_format=torch.channels_last)
    for ours, (row, top, left, flip, *sides) in zip(batch, indices.T.tolist(), strict=True):
        whole = normalised(Image.fromarray(PIXELS[row]))
        box = reference.resized_crop(whole, top, left, *sides, [8, 8], antialias=False)
        expected = reference.hflip(box) if flip else box
        torch.testing.assert_close(ours[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-4, rtol=0)
