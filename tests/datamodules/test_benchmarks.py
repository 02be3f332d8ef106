"""The official layouts, planted with the real file names."""

import re
from collections import Counter

import numpy as np
import pytest

from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.task import UNKNOWN
from tests.toys import make_task, plant, read

HOMES = ("art", "clipart", "product", "real_world")
ALL, FIRST_25, FIRST_15 = (
    (2427, 4365, 4439, 4357),
    (1089, 1675, 1785, 1811),
    (743, 1116, 1077, 1203),
)


def listed(file):
    return [line.rsplit(" ", 1) for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def officehome(real, tmp_path_factory):
    paths = [path for file in real("lists/office-home").iterdir() for path, _ in listed(file)]
    paths = [f"OfficeHomeDataset_10072016/{p.replace('Real_World', 'Real World')}" for p in paths]
    return read(plant(tmp_path_factory.mktemp("any-name"), paths))


@pytest.fixture(scope="module")
def visda(real, tmp_path_factory):
    """The source's real names are not at hand, so it has two images a class."""
    paths = [path for path, _ in listed(real("lists/visda/validation_list.txt"))]
    paths += [f"train/{name}/{i}.png" for name in cards()["visda"].classes for i in range(2)]
    lists = ["train/image_list.txt", "validation/image_list.txt", "test/trunk01/1.jpg"]
    return read(plant(tmp_path_factory.mktemp("visda"), paths + lists), "visda")


@pytest.fixture(scope="module")
def i2awa(real, tmp_path_factory):
    paths = [path for path, _ in listed(real("lists/i2awa/WEB_3D3_2.txt"))]
    target = listed(real("lists/i2awa/new_AwA2.txt"))
    paths += [f"Animals_with_Attributes2/JPEGImages/{path}" for path, _ in target]
    return read(plant(tmp_path_factory.mktemp("i2awa"), paths), "i2awa")


@pytest.mark.parametrize(
    ("setting", "splits", "sources", "targets"),
    [
        ("closed", ["all"], ALL, ALL),
        ("partial", ["dance"], ALL, FIRST_25),
        ("open", ["dance", "uniood"], FIRST_15, ALL),
        ("open", ["ovanet", "tllib", "glc"], FIRST_25, ALL),
        ("universal", ["dance"], FIRST_15, (2209, 4021, 4016, 3983)),
    ],
)
def test_office_home(officehome, setting, splits, sources, targets):
    assert officehome.card.name == "officehome"
    for split in splits:
        for s, t in zip(range(4), (1, 2, 3, 0), strict=True):
            task, key = make_task(officehome, setting, HOMES[s], HOMES[t], split)
            assert (len(task.source), len(task.target)) == (sources[s], targets[t])
            if setting == "universal":
                assert (key.labels != UNKNOWN).sum() == (525, 772, 654, 829)[t]


@pytest.mark.parametrize(
    ("setting", "splits", "classes", "images", "unknown"),
    [
        ("closed", ["all"], 12, 55_388, 0),
        ("partial", ["dance"], 12, 28_978, 0),
        ("open", ["dance", "ovanet", "tllib"], 6, 55_388, 21_242),
        ("open", ["glc", "uniood"], 6, 55_388, 26_410),
        ("universal", ["dance"], 9, 41_043, 12_065),
    ],
)
def test_visda(visda, setting, splits, classes, images, unknown):
    for split in splits:
        task, key = make_task(visda, setting, "train", "validation", split)
        assert (len(task.source), len(task.target)) == (2 * classes, images)
        assert (key.labels == UNKNOWN).sum() == unknown


def test_visdas_class_train_is_not_its_domain_train(visda):
    label = visda.card.classes.index("train")
    assert [(domain.labels == label).sum() for domain in visda.domains.values()] == [2, 4236]
    assert visda.card.name == "visda-incomplete"


def test_i2awa(i2awa, real):
    task, key = make_task(i2awa, "open-domain", "3d2", "awa2")
    assert i2awa.card.name == "i2awa"
    assert (len(task.classes), task.new_classes, len(task.source)) == (50, 10, 2970)
    assert ((key.labels < 40).sum(), (key.labels >= 40).sum()) == (29_409, 7_913)

    theirs = listed(real("lists/i2awa/new_AwA2.txt"))
    assert Counter(task.classes[c] for c in key.labels) == Counter(
        p.split("/")[0] for p, _ in theirs
    )
    assert set(task.classes[40:]) == {p.split("/")[0] for p, label in theirs if int(label) >= 40}
    for image, label in zip(task.source.images, task.source.labels, strict=True):
        folder = i2awa.domains["3d2"].paths[image].split("/")[1]
        assert folder == f"{task.classes[label]}-{task.wnids[label]}"


@pytest.mark.parametrize(
    ("setting", "classes", "shared", "unknown"),
    [
        ("closed", 40, 40, 0),
        ("partial", 40, 24, 0),
        ("open", 40, 40, 7913),
        ("universal", 40, 24, 7913),
    ],
)
def test_awa2_serves_the_other_settings(i2awa, setting, classes, shared, unknown):
    task, key = make_task(i2awa, setting, "3d2", "awa2")
    assert (len(task.classes), len(set(key.labels) - {UNKNOWN})) == (classes, shared)
    assert (key.labels == UNKNOWN).sum() == unknown


@pytest.fixture
def webvision(tmp_path):
    """Seven classes, listed out of order. Four are ImageNet's."""
    wnids = [f"n0000000{i}" for i in (5, 1, 7, 3, 2, 6, 4)]
    source = [f"train/{wnid}/{wnid}_{i}.JPEG" for wnid in wnids[:4] for i in range(3)]
    target = [f"val{i:06}.jpg" for i in range(14)]
    plant(
        tmp_path, [*source, *(f"val_images_resized/{name}" for name in target), "info/synsets.txt"]
    )
    (tmp_path / "info/synsets.txt").write_text("".join(f"{w} a name, another\n" for w in wnids))
    (tmp_path / "val_filelist.txt").write_text(
        "".join(f"{n} {i % 7}\n" for i, n in enumerate(target))
    )
    return tmp_path, wnids


@pytest.mark.parametrize("name", ["i2webv", None])
def test_webvision(webvision, name):
    folder, wnids = webvision
    dataset = read(folder, name)
    assert dataset.card.name == "i2webv-incomplete"
    task, key = make_task(dataset, "open-domain", "imagenet", "webvision")
    assert (set(task.wnids[:4]), task.new_classes, len(task.source)) == (set(wnids[:4]), 3, 12)
    numbers = [int(re.search(r"(\d+)\.jpg", path)[1]) for path in key.paths]
    assert [task.classes[label] for label in key.labels] == [wnids[n % 7] for n in numbers]
    settings = ("closed", "partial", "open", "universal")
    sizes = [
        len(make_task(dataset, setting, "imagenet", "webvision")[0].target) for setting in settings
    ]
    assert sizes == [8, 4, 14, 10]


def test_webvision_without_its_labels_says_what_it_needs(webvision):
    (webvision[0] / "val_filelist.txt").unlink()
    with pytest.raises(InputError, match=r"val_filelist\.txt"):
        read(webvision[0], "i2webv")


def test_office_caltech_takes_its_ten_classes_from_the_office_folders(office31, tmp_path):
    for domain in office31.domains:
        (tmp_path / domain).symlink_to(office31.origin / domain)
    classes = cards()["office-caltech"].classes
    plant(tmp_path, [f"caltech/{classes[i % 10]}/{i}.jpg" for i in range(1123)])
    dataset = read(tmp_path, "office-caltech")
    assert dataset.card.name == "office-caltech"
    assert list(map(len, dataset.domains.values())) == [958, 1123, 157, 295]
    assert np.bincount(dataset.domains["amazon"].labels)[classes.index("backpack")] == 92
