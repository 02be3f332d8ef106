from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score

from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.settings import SETTINGS, find_setting
from shiftbench.datamodules.task import UNKNOWN, UNLABELLED
from tests.toys import make_task

DOMAINS = ("amazon", "dslr", "webcam")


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
        task, key = make_task(office31, setting, DOMAINS[s], DOMAINS[t])
        assert (len(task.source), len(task.target)) == (sources[s], targets[t])
        assert (key.labels == UNKNOWN).sum() == unknown[t]


@pytest.mark.parametrize(("setting", "suffix"), [("open", "obda"), ("universal", "opda")])
@pytest.mark.parametrize(("source", "target"), list(permutations(DOMAINS, 2)))
def test_office31_has_the_images_of_dances_lists(office31, real, setting, suffix, source, target):
    def listed(name):
        lines = real(f"lists/dance/{name}_{suffix}.txt").read_text().splitlines()
        return {path.removeprefix("data/"): int(label) for path, label in map(str.split, lines)}

    task, key = make_task(office31, setting, source, target)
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
    task, key = make_task(digits, "universal", "printed", "handwritten")
    assert set(task.target.labels) == {UNLABELLED}
    assert task.classes == tuple(sorted(task.classes))
    position = np.arange(len(key.labels)) // 100
    assert abs(adjusted_mutual_info_score(key.labels, position)) < 0.01


def test_the_key_matches_the_folders(digits):
    _, key = make_task(digits, "universal", "handwritten", "printed")
    for path, label in zip(key.paths, key.labels, strict=True):
        folder = path.split("/")[1]
        assert folder in "789" if label == UNKNOWN else folder == key.classes[label]
    assert {path.split("/")[1] for path in key.paths} == set("01234789")


@pytest.mark.parametrize("card", cards().values(), ids=list(cards()))
def test_the_parts_of_a_split_do_not_overlap(card):
    for setting, name in ((s, name) for s, named in card.splits.items() for name in named):
        split = SETTINGS[setting].split(card, name)
        classes = () if setting == "weak" else split.in_source + split.target_private
        assert len(set(classes)) == len(classes)
        assert set(classes) <= set(card.classes)


def test_aliases():
    names = [find_setting(alias).name for alias in ("cda", "pda", "ODA", "opda", "unida")]
    assert names == ["closed", "partial", "open", "universal", "universal"]
    with pytest.raises(InputError, match="closed, partial"):
        find_setting("ajar")


@pytest.mark.parametrize(
    ("split", "counts", "first_shared", "target"),
    [
        ("uniood", "10/0/21", ("back_pack", "bike", "calculator"), 795),
        ("tllib", "20/0/11", ("back_pack", "bike", "bike_helmet"), 795),
        ("ros", "10/0/11", ("back_pack", "bike", "bike_helmet"), None),
        ("glc", "10/0/11", ("back_pack", "bike", "calculator"), 564),
    ],
)
def test_other_suites_open_splits(office31, split, counts, first_shared, target):
    chosen = SETTINGS["open"].split(office31.card, split)
    assert (chosen.counts, chosen.shared[:3]) == (counts, first_shared)
    assert ("pen" in chosen.target_private) == (split in ("uniood", "glc"))
    assert ("projector" in chosen.target_private) == (split in ("tllib", "ros"))
    if target:
        assert len(make_task(office31, "open", "amazon", "webcam", split)[0].target) == target


def test_busto_labels_the_sources_unknowns(office31):
    task, key = make_task(office31, "open", "amazon", "webcam", "busto")
    assert (len(task.classes), len(task.source), len(key.labels)) == (10, 1808, 564)
    assert (task.source.labels == UNKNOWN).sum() == 1808 - 958


def test_busto_semi_grants_three_labels_a_class_and_scores_the_rest(office31):
    task, key = make_task(office31, "open", "amazon", "webcam", "busto-semi")
    granted = np.flatnonzero(task.target.labels != UNLABELLED)
    assert np.bincount(task.target.labels[granted]).tolist() == [3] * 10
    paths = [office31.domains["webcam"].paths[image] for image in task.target.images[granted]]
    assert [p.split("/")[2] for p in paths] == [
        task.classes[c] for c in task.target.labels[granted]
    ]
    assert len(key.paths) == 564 - 30
    assert not set(paths) & set(key.paths)


def test_the_subsampled_protocol_draws_from_the_seed(office31):
    def source(domain, seed):
        return make_task(office31, "open", domain, "dslr", "busto-subsampled", seed)[0].source

    assert (len(source("amazon", 0)), len(source("webcam", 0))) == (20 * 20, 20 * 8)
    assert np.array_equal(source("amazon", 0).images, source("amazon", 0).images)
    assert not np.array_equal(source("amazon", 0).images, source("amazon", 1).images)


@pytest.mark.parametrize("seed", range(10))
def test_the_weak_protocol(office31, seed):
    task, key = make_task(office31, "weak", "dslr", "webcam", seed=seed)
    labelled, present = [], []
    for side in (task.source, task.target):
        assert (side.labels == UNKNOWN).sum() == 9
        classes, counts = np.unique(side.labels[side.labels >= 0], return_counts=True)
        assert counts.tolist() == [3] * 10
        labelled.append(set(classes))
        images = office31.domains[side.domain].labels[side.images]
        present.append({office31.card.classes[label] for label in images})
    assert (len(task.classes), len(labelled[0] & labelled[1])) == (15, 5)
    assert (len(present[0]), len(present[1])) == (23, 23)
    assert present[0] & present[1] == set(task.classes)
    assert len(key.paths) == len(task.source) + len(task.target) - 2 * 39
    for path, label in zip(key.paths, key.labels, strict=True):
        name = path.split("/")[2]
        assert label == (task.classes.index(name) if name in task.classes else UNKNOWN)


def test_the_weak_split_depends_on_the_seed_alone(digits):
    first, again, other = (make_task(digits, "weak", *digits.domains, seed=s)[1] for s in (0, 0, 1))
    assert first.paths == again.paths
    assert first.classes != other.classes


def test_open_domain_names_its_new_classes(digits):
    task, key = make_task(digits, "open-domain", "printed", "handwritten")
    assert (task.classes[-task.new_classes :], task.wnids[-1]) == (("7", "8", "9"), "n13745270")
    assert set(task.source.labels) == set(range(7))
    assert set(key.labels) == set(range(10))


def test_a_split_by_counts_is_alphabetical_and_says_so():
    split = SETTINGS["universal"].split(cards()["officehome"], "10/5/50")
    assert split.name == "alphabetical-10-5-50"
    assert split.source_private == SETTINGS["universal"].split(cards()["officehome"]).source_private


def test_a_split_file_may_spell_classes_its_own_way(tmp_path):
    text = '\ufeffshared = ["Backpack", "bike"]\r\ntarget_private = ["trash can"]\r\n'
    (tmp_path / "mine.toml").write_text(text)
    split = SETTINGS["open"].split(cards()["office31"], str(tmp_path / "mine.toml"))
    assert (split.name, split.in_target) == ("file-mine", ("back_pack", "bike", "trash_can"))


@pytest.mark.parametrize(
    ("setting", "split", "message"),
    [
        ("open", "10/5/5", "form n/0/n, not 10/5/5"),
        ("open", "30/0/2", "has 31 classes"),
        ("closed", "1/0/0", "at least two"),
        ("weak", "5/5/9", "does not fit"),
        ("open-domain", "20/0/11", "WordNet id"),
        ("closed", 'shared = ["bike", "unicorn"]', "lacks: unicorn"),
        ("open", 'shared = ["bike", "mug"]\ntarget_private = ["Mug"]', "mug twice"),
        ("closed", 'sharde = ["bike"]', "sharde"),
        ("closed", "shared = [bike]", "not TOML"),
    ],
)
def test_a_bad_split_is_refused_with_the_cause(tmp_path, setting, split, message):
    if "=" in split:
        (tmp_path / "s.toml").write_text(split)
        split = str(tmp_path / "s.toml")
    with pytest.raises(InputError, match=message):
        SETTINGS[setting].split(cards()["office31"], split)
