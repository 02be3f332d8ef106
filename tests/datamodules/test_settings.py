from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score

from datamodules.catalogue import cards
from datamodules.errors import InputError
from datamodules.settings import SETTINGS, find_setting
from datamodules.task import UNKNOWN, UNLABELLED

DOMAINS = ("amazon", "dslr", "webcam")


def pose(dataset, setting, source, target):
    setting = find_setting(setting)
    return setting.pose(dataset, setting.split(dataset.card), source, target)


@pytest.mark.parametrize(
    ("setting", "counts", "sources", "targets", "unknown"),
    [
        ("closed", "31/0/0", (2817, 498, 795), (2817, 498, 795), (0, 0, 0)),
        ("partial", "10/21/0", (2817, 498, 795), (958, 157, 295), (0, 0, 0)),
        ("open", "10/0/11", (958, 157, 295), (1967, 332, 564), (1009, 175, 269)),
        ("universal", "10/10/11", (1808, 323, 526), (1967, 332, 564), (1009, 175, 269)),
    ],
)
def test_office31_has_the_published_sizes(office31, setting, counts, sources, targets, unknown):
    assert SETTINGS[setting].split(office31.card).counts == counts
    for s, t in permutations(range(3), 2):
        task, key = pose(office31, setting, DOMAINS[s], DOMAINS[t])
        assert (len(task.source), len(task.target)) == (sources[s], targets[t])
        assert (key.labels == UNKNOWN).sum() == unknown[t]


@pytest.mark.parametrize(("setting", "suffix"), [("open", "obda"), ("universal", "opda")])
@pytest.mark.parametrize(("source", "target"), list(permutations(DOMAINS, 2)))
def test_office31_has_the_images_of_dances_lists(office31, real, setting, suffix, source, target):
    def listed(name):
        lines = real(f"lists/dance/{name}_{suffix}.txt").read_text().splitlines()
        return {path.removeprefix("data/"): int(label) for path, label in map(str.split, lines)}

    task, key = pose(office31, setting, source, target)
    theirs, their_target = listed(f"source_{source}"), listed(f"target_{target}")
    ours = [office31.domains[source].paths[image] for image in task.source.images]
    assert sorted(ours) == sorted(theirs)
    assert sorted(key.paths) == sorted(their_target)
    # The classes are numbered differently, but one renumbering must serve both domains.
    renumbering = {(theirs[p], label) for p, label in zip(ours, task.source.labels, strict=True)}
    assert len(renumbering) == len(task.classes)
    expected = [dict(renumbering).get(their_target[path], UNKNOWN) for path in key.paths]
    assert key.labels.tolist() == expected


def test_a_task_gives_no_target_label_away(digits):
    task, key = pose(digits, "universal", "printed", "handwritten")
    assert set(task.target.labels) == {UNLABELLED}
    assert task.classes == tuple(sorted(task.classes))
    position = np.arange(len(key.labels)) // 100
    assert abs(adjusted_mutual_info_score(key.labels, position)) < 0.01


def test_the_key_matches_the_folders(digits):
    _, key = pose(digits, "universal", "handwritten", "printed")
    for path, label in zip(key.paths, key.labels, strict=True):
        folder = path.split("/")[1]
        assert folder in "789" if label == UNKNOWN else folder == key.classes[label]
    assert {path.split("/")[1] for path in key.paths} == set("01234789")


@pytest.mark.parametrize("card", cards().values(), ids=list(cards()))
def test_the_parts_of_a_split_do_not_overlap(card):
    for split in (split for named in card.splits.values() for split in named.values()):
        classes = split.shared + split.source_private + split.target_private
        assert len(set(classes)) == len(classes)
        assert set(classes) <= set(card.classes)


def test_aliases():
    names = [find_setting(alias).name for alias in ("cda", "pda", "ODA", "opda", "unida")]
    assert names == ["closed", "partial", "open", "universal", "universal"]
    with pytest.raises(InputError, match="closed, partial"):
        find_setting("ajar")
