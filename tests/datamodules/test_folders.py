import shutil

import pytest

from datamodules.errors import InputError
from datamodules.folders import read_folder


@pytest.fixture
def copy(digits, tmp_path):
    return shutil.copytree(digits.origin, tmp_path / "digits")


def test_stray_files_and_an_images_level_change_nothing(digits, copy):
    image = next((copy / "printed/3").iterdir())
    for stray in ("printed/.ipynb_checkpoints/a.png", "printed/3/._a.png", "printed/3/Thumbs.db"):
        (copy / stray).parent.mkdir(exist_ok=True)
        shutil.copy(image, copy / stray)
    shutil.copytree(copy / "printed/3", copy / "printed/__MACOSX/3")
    (copy / "printed/empty").mkdir()
    image.rename(image.with_suffix(".PNG"))
    (copy / "handwritten").rename(copy / "images")
    (copy / "handwritten").mkdir()
    (copy / "images").rename(copy / "handwritten/images")
    assert read_folder(digits.card, copy).fingerprint() == digits.fingerprint()


def test_an_incomplete_copy_is_refused(digits, copy):
    shutil.rmtree(copy / "printed/3")
    next((copy / "handwritten/0").iterdir()).unlink()
    with pytest.raises(InputError, match="1796 images, not 1797; printed lacks the classes 3"):
        read_folder(digits.card, copy)
