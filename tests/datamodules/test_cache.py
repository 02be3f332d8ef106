import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from shiftbench.datamodules.datasets.dataset import Domain
from shiftbench.datamodules.features.cache import Store
from shiftbench.datamodules.hashing import digest


def domain_of(contents):
    digests = [digest(str(content).encode()) for content in contents]
    return Domain.in_content_order(list(map(str, contents)), [0] * len(digests), np.uint64(digests))


def numbers(paths):
    return np.array(paths, float)[:, None]


def filled(domain, key):
    store = Store.of(domain, "test", key)
    for shard in store.missing():
        shard.fill(numbers)
    return store


@pytest.mark.parametrize("count", [1, 256, 257, 3000])
def test_rows_come_back_in_the_domains_order(count):
    domain = domain_of(range(count))
    images = np.random.default_rng(0).integers(count, size=500)
    assert np.array_equal(filled(domain, "order").read(images), numbers(domain.paths)[images])


def test_a_changed_image_spoils_at_most_two_shards():
    before = filled(domain_of(range(3000)), "change")
    after = Store.of(domain_of([*range(2999), 7777]), "test", "change")
    assert len(before.shards) == 16
    assert 1 <= len(list(after.missing())) <= 2
    assert any("7777" in shard.paths for shard in after.missing())


def test_another_key_shares_nothing():
    store = filled(domain_of(range(600)), "one")
    assert len(list(Store.of(domain_of(range(600)), "test", "two").missing())) == len(store.shards)


def test_a_failed_write_leaves_no_shard(monkeypatch):
    def half_written(file, rows):
        file.write_bytes(b"\x93NUMPY")
        raise OSError("No space left on device")

    [shard] = Store.of(domain_of(range(5)), "test", "failure").shards
    monkeypatch.setattr(np, "save", half_written)
    with pytest.raises(OSError, match="No space"):
        shard.fill(numbers)
    assert not [file for file in shard.file.parent.iterdir() if file.suffix == ".npy"]


FILLER = """
import os, signal, sys
from tests.datamodules.test_cache import Store, domain_of, numbers

def compute(paths):
    print(paths[0], flush=True)
    done.append(paths)
    if len(done) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return numbers(paths)

done = []
for shard in Store.of(domain_of(range(3000)), "test", sys.argv[1]).shards:
    shard.fill(compute)
"""


def filler(key, die_at=0):
    command = [sys.executable, "-c", FILLER, key, str(die_at)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)


def test_a_killed_extraction_loses_only_the_shard_in_hand():
    assert len(filler("killed", die_at=9).communicate()[0].split()) == 9
    assert len(filler("killed").communicate()[0].split()) == 16 - 8
    domain = domain_of(range(3000))
    rows = Store.of(domain, "test", "killed").read(np.arange(3000))
    assert np.array_equal(rows, numbers(domain.paths))


def test_two_processes_compute_each_shard_once():
    both = [filler("shared"), filler("shared")]
    computed = [name for process in both for name in process.communicate()[0].split()]
    assert [process.returncode for process in both] == [0, 0]
    assert len(computed) == len(set(computed)) == 16
