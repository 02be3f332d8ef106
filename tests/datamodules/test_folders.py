"""Folders, lists and class tables as people really save them."""

import os
import shutil

import pytest
from PIL import Image

from shiftbench.datamodules.datasets import digests
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.images import Preprocessing, decode
from tests.toys import make_task, plant, read

CLASSES = ("back_pack", "café mug", "zebra")
PATHS = [f"{d}/{c}/{i} a.jpg" for d in ("Real World", "art") for c in CLASSES for i in range(2)]


@pytest.fixture
def copy(digits, tmp_path):
    return shutil.copytree(digits.origin, tmp_path / "digits")


@pytest.fixture
def own(tmp_path):
    return plant(tmp_path / "pets", PATHS)


def content(dataset):
    return [(d.digests.tolist(), d.labels.tolist()) for d in dataset.domains.values()]


def litter(domain, some_class):
    image = next((domain / some_class).iterdir())
    for stray in (".ipynb_checkpoints/a.png", f"{some_class}/._a.png", f"{some_class}/Thumbs.db"):
        (domain / stray).parent.mkdir(exist_ok=True)
        shutil.copy(image, domain / stray)
    shutil.copytree(domain / some_class, domain.parent / "__MACOSX" / domain.name / some_class)
    shutil.copy(image, domain.parent / "figure.png")
    (domain.parent / "README.txt").write_bytes("Caf\xe9 0".encode("latin-1"))
    (domain / "empty").mkdir()
    (domain / "loop").symlink_to(domain.parent)
    image.rename(image.with_suffix(image.suffix.upper()))


def deepen(domain):
    domain.rename(domain.with_name("images"))
    domain.mkdir()
    domain.with_name("images").rename(domain / "images")


@pytest.mark.parametrize("name", ["digits", None])
def test_a_messy_copy_of_a_benchmark_equals_the_clean_one(digits, copy, name):
    litter(copy / "printed", "3")
    deepen(copy / "handwritten")
    (copy / "handwritten").rename(copy / "Hand Written")
    (copy / "Hand_Written").symlink_to(copy / "Hand Written")
    messy = read(copy, name)
    assert (messy.card, messy.fingerprint()) == (digits.card, digits.fingerprint())


def test_other_image_modes_give_the_same_labelled_pixels(digits, copy):
    for i, file in enumerate(sorted(copy.glob("printed/[0-2]/*"))):
        mode, kind = [("RGB", "BMP"), ("RGBA", "PNG"), ("P", "GIF"), ("LA", "PNG")][i % 4]
        Image.open(file).convert(mode).save(file.with_suffix(".JPG"), kind)
        file.unlink()

    def labelled_pixels(dataset):
        _, key = make_task(dataset, "open", "handwritten", "printed")
        pixels = decode(
            [dataset.origin / path for path in key.paths], Preprocessing(8, 8, (0,), (1,))
        )
        return sorted(zip(map(bytes, pixels), key.labels.tolist(), strict=True))

    assert labelled_pixels(read(copy, "digits")) == labelled_pixels(digits)


def test_a_missing_class_is_named(copy):
    (copy / "printed/3").rename(copy / "printed/three")
    with pytest.raises(InputError, match=r"printed lacks the classes 3\. It has the folders three"):
        read(copy, "digits")


def test_a_copy_that_lacks_an_image_gets_another_name(copy):
    next((copy / "handwritten/0").iterdir()).unlink()
    assert read(copy, "digits").card.name == "digits-incomplete"


def test_a_benchmark_with_a_further_domain_is_the_users_own(copy):
    shutil.copytree(copy / "printed", copy / "scanned")
    dataset = read(copy)
    assert (dataset.card.name, len(dataset.domains)) == ("own-digits", 3)


def test_a_messy_folder_of_ones_own_equals_the_clean_one(own):
    clean = read(own)
    assert (clean.card.name, clean.card.classes) == ("pets", CLASSES)
    litter(own / "art", "zebra")
    (own / "art/back_pack").rename(own / "art/Backpack")
    (own / "art/café mug").rename(own / "art/cafe\u0301_mug")
    (own / "art/zebra/2019").mkdir()
    next((own / "art/zebra").glob("*.jpg")).rename(own / "art/zebra/2019/x.jpg")
    deepen(own / "Real World")
    assert (read(own).card.classes, content(read(own))) == (CLASSES, content(clean))


def test_names_that_one_domain_tells_apart_stay_apart(tmp_path):
    plant(tmp_path, [f"{d}/{c}/1.png" for d in "ab" for c in ("C", "C++", "c")])
    assert read(tmp_path).card.classes == ("C", "C++", "c")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["cat/1.jpg", "dog/1.jpg"], "at least two domains"),
        (["a/cat/1.jpg", "a/2.jpg", "b/cat/1.jpg"], r"a/2\.jpg has no class"),
        ([f"{d}/{p}/{c}/1.jpg" for d in "ab" for p in ("test", "train") for c in "xy"], "could be"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        read(plant(tmp_path, paths))


def test_folders_with_different_classes_bring_their_splits(own):
    shutil.rmtree(own / "art/zebra")
    splits = {
        s: {n: x.counts for n, x in named.items()} for s, named in read(own).card.splits.items()
    }
    assert splits["closed"] == {"common": "2/0/0"}
    assert splits["partial"] == {"Real World-to-art": "2/1/0"}
    assert splits["open"] == {"art-to-Real World": "2/0/1"}


def write_lists(folder, line, start="", ids=((2, 0, 1), (2, 0, 1)), within="."):
    (folder / within).mkdir(exist_ok=True)
    for domain, its_ids in zip(("Real World", "art"), ids, strict=True):
        paths = [path for path in PATHS if path.startswith(domain)]
        lines = [line(path, its_ids[CLASSES.index(path.split("/")[1])]) for path in paths]
        (folder / within / f"{domain}.txt").write_bytes((start + "".join(lines)).encode())


@pytest.mark.parametrize(
    "form",
    [
        {"line": "{} {}\n".format},
        {"line": "{} {}\n".format, "ids": ((2, 0, 1), (7, 8, 9))},
        {"line": "{}\t{} \r\n\r\n".format, "start": "\ufeff"},
        {"line": "./{}   0{}\n".format, "within": "image_list"},
        {"line": '"{}",{}\n'.format, "start": "# path, label\n"},
        {"line": lambda path, label: f"{path.partition('/')[2]} {label}\n".replace("/", "\\")},
        {"line": lambda path, label: f"{path} {CLASSES[label]}\n", "ids": ((0, 1, 2),) * 2},
    ],
)
def test_lists_give_the_same_dataset_as_the_folders(own, form):
    clean = read(own)
    write_lists(own, **form)
    plant(own, ["art/zebra/not listed.jpg"])
    assert (read(own).card.classes, content(read(own))) == (CLASSES, content(clean))


def test_a_list_that_was_left_empty_is_not_passed_over(own):
    write_lists(own, "{} {}\n".format)
    (own / "art.txt").write_text("")
    with pytest.raises(InputError, match=r"art\.txt is empty"):
        read(own)


def test_lists_of_a_flat_folder_keep_their_numbers_in_order(tmp_path):
    plant(tmp_path, [f"images/{i}.jpg" for i in range(24)])
    for domain, start in (("a", 0), ("b", 12)):
        lines = [f"images/{start + i}.jpg {i}\n" for i in range(12)]
        (tmp_path / f"{domain}.txt").write_text("".join(lines))
    assert read(tmp_path).card.classes == tuple(f"{i:02}" for i in range(12))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (b"art/zebra/0 a.jpg\n", r"art\.txt, line 7"),
        (b"art/zebra/0 a.jpg 5\n", "another label"),
        (b"art/zebra/gone.jpg 1\n", r"lacks: art/zebra/gone\.jpg"),
        (b"art/caf\xe9.jpg 1\n", "not UTF-8"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(own, extra, message):
    write_lists(own, "{} {}\n".format)
    (own / "art.txt").write_bytes((own / "art.txt").read_bytes() + extra)
    with pytest.raises(InputError, match=message):
        read(own)


TABLE = "name,wnid,known\nback_pack,n02769748,1\ncafé mug,n03063599,1\nzebra,n02391049,0\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "My classes\n\n" + TABLE,
        "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n") + ";;\r\n",
        TABLE.replace(",", ", ").title().replace(" 1", " TRUE").replace(" 0", " no"),
    ],
)
def test_a_class_table_gives_the_open_domain_split(own, text):
    (own / "classes.csv").write_bytes(text.encode())
    task, _ = make_task(read(own), "open-domain", "art", "Real World")
    assert (task.wnids, task.new_classes) == (("n02769748", "n03063599", "n02391049"), 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n02391049", "2391049", "line 4: '2391049' is not a WordNet"),
        ("zebra", "okapi", "no domain has the class 'okapi'"),
        ("zebra,n02391049,0\n", "", "no line for zebra"),
        (",0\n", ",maybe\n", "known must be"),
        ("wnid", "id", "must name the columns"),
    ],
)
def test_a_bad_class_table_is_refused_with_the_cause(own, old, new, message):
    (own / "classes.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read(own)


def test_a_remembered_digest_does_not_outlive_an_edit_that_hides_itself(own, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NS", 0)
    before = digests.file_digests(own, PATHS)
    with monkeypatch.context() as patch:
        patch.setattr(digests, "open", None, raising=False)
        assert (digests.file_digests(own, PATHS) == before).all()

    file = own / PATHS[3]
    stat = file.stat()
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_bytes(b"X")
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert file.stat().st_size == stat.st_size
    assert (digests.file_digests(own, PATHS) != before).nonzero()[0].tolist() == [3]
