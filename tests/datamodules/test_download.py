"""Downloads, against a server that the test starts on loopback."""

import hashlib
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shiftbench.benchmark import bench
from shiftbench.benchmark.commands import data as data_commands
from shiftbench.datamodules.datasets.catalogue import Archive, DomainCard, cards
from shiftbench.datamodules.datasets.unpacking import unpack
from shiftbench.datamodules.errors import InputError
from tests.toys import picture, read


def tar_of(members, mode="w:gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname = tarfile.SYMTYPE, data
                archive.addfile(info)
            else:
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


def zip_of(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the server has: Office-31 with one image a class, sound and spoilt."""
    office, file = cards()["office31"], tmp_path_factory.mktemp("pictures") / "a.png"
    names = [f"{d}/images/{c}/frame_0001.jpg" for d in office.domains for c in office.classes]
    images = {name: picture(file, 70_001 * i).read_bytes() for i, name in enumerate(names)}
    return {
        "good.tar.gz": tar_of(images),
        "good.zip": zip_of({f"OFFICE31/{name}": data for name, data in images.items()}),
        "page.tar.gz": b"\n<!DOCTYPE html><title>Quota exceeded</title>",
        "cut.tar.gz": tar_of(images)[:-900],
        "cut.zip": zip_of(images)[:-900],
        "dropped.tar.gz": tar_of(images),
        "short.tar": tar_of(images, "w")[: 1024 * 80],
        "climbs.tar.gz": tar_of(images | {"../../escaped.txt": b"x"}),
        "climbs.zip": zip_of(images | {"../../escaped.txt": b"x"}),
        "links.tar.gz": tar_of({"out": "../..", "out/escaped.txt": b"x"} | images),
    }


@pytest.fixture(scope="module")
def server(files):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (body := files.get(self.path[1:])) is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:500] if "dropped" in self.path else body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def offer(server, monkeypatch):
    """Make Office-31 small, with these files of the server as its mirrors."""

    def mirrors(*names, md5=None):
        office = cards()["office31"]
        small = replace(
            office,
            domains=dict.fromkeys(office.domains, DomainCard(31)),
            mirrors=tuple((Archive(name, f"{server}/{name}", md5),) for name in names),
        )
        monkeypatch.setitem(cards(), "office31", small)

    return mirrors


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dead.tar.gz", r"failed \(404\)"),
        ("page.tar.gz", "a web page"),
        ("cut.tar.gz", "cut off"),
        ("cut.zip", "cut off"),
        ("dropped.tar.gz", "failed"),
        ("short.tar", "webcam lacks the classes"),
        ("climbs.tar.gz", "unsafe"),
        ("climbs.zip", "unsafe"),
        ("links.tar.gz", "unsafe"),
    ],
)
def test_a_bad_download_leaves_nothing_and_says_what_to_do(offer, tmp_path, name, cause):
    offer(name)
    advice = "Download it from https.* --archive .*unpack it yourself into .*office31"
    with pytest.raises(InputError, match=f"(?s){cause}.*{advice}"):
        data_commands.get("office31", [], tmp_path / "new" / "data")
    assert not list(tmp_path.iterdir())


def test_a_checksum_is_verified(offer, files, tmp_path):
    offer("good.zip", md5="0" * 32)
    with pytest.raises(InputError, match="MD5"):
        data_commands.get("office31", [], tmp_path)
    offer("good.zip", md5=hashlib.md5(files["good.zip"]).hexdigest())
    data_commands.get("office31", [], tmp_path)
    assert read(tmp_path / "office31").card.name == "office31"


def test_a_sweep_fetches_what_is_missing_from_the_first_mirror_that_works(offer, tmp_path):
    offer("dead.tar.gz", "page.tar.gz", "good.tar.gz")
    options = {"backbone": "small-cnn", "method": "source-only", "steps": 2, "debug": True}
    results = bench(dataset="Office-31", data=tmp_path / "data", out=tmp_path / "runs", **options)
    assert (len(results), set(results.dataset)) == (6, {"office31"})
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["office31"]


def test_a_large_dataset_is_not_fetched_unasked(tmp_path):
    with pytest.raises(InputError, match="shiftbench data get visda"):
        bench(dataset="visda", data=tmp_path, out=tmp_path / "runs")


@pytest.mark.parametrize("name", ["dead.tar.gz", "renamed (1)"])
def test_a_local_archive_works_and_is_kept(offer, files, tmp_path, name):
    offer("dead.tar.gz")
    (tmp_path / name).write_bytes(files["good.tar.gz"])
    data_commands.get("office31", [tmp_path / name], tmp_path / "data")
    assert len(read(tmp_path / "data/office31").domains["dslr"]) == 31
    assert (tmp_path / name).exists()


def test_a_copy_in_place_is_never_overwritten(offer, tmp_path):
    offer("good.zip")
    mine = picture(tmp_path / "office31/amazon/mug/mine.png", 1)
    with pytest.raises(InputError, match="Move it away"):
        data_commands.get("office31", [], tmp_path)
    assert list(tmp_path.rglob("*.*")) == [mine]


def test_imagenet_must_be_brought_and_is_unpacked_class_by_class(tmp_path):
    with pytest.raises(InputError, match="by registration only"):
        data_commands.get("i2webv", [], tmp_path / "data")
    (tmp_path / "t.tar").write_bytes(tar_of({"n01.tar": tar_of({"a.JPEG": b"x"}, "w")}, "w"))
    unpack(tmp_path / "t.tar", tmp_path / "train", nested=True)
    assert list((tmp_path / "train").rglob("*.*")) == [tmp_path / "train/n01/a.JPEG"]
