import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shiftbench.datamodules.loading.sampling import Sampling, draw_rows
from shiftbench.datamodules.task import ROLES, UNKNOWN, UNLABELLED
from tests.toys import toy_task


@given(st.integers(2, 40), st.integers(1, 50), st.integers(1, 30))
def test_a_pass_repeats_no_image_and_drops_its_incomplete_batch(images, size, steps):
    task = toy_task([0] * 50, [UNLABELLED] * images)
    rows = draw_rows(task, Sampling(steps, size, ROLES), (0,))["target"]
    size = min(size, images)
    assert rows.shape == (steps, size)
    for start in range(0, steps, images // size):
        one_pass = rows[start : start + images // size].ravel()
        assert len(set(one_pass)) == len(one_pass)


def test_balanced_sampling_evens_out_the_source_classes():
    task = toy_task([0] * 90 + [1] * 9 + [2], [UNLABELLED] * 40)
    rows = draw_rows(task, Sampling(1000, 30, ROLES, balanced=True), (0,))["source"]
    shares = np.bincount(task.source.labels[rows].ravel()) / rows.size
    assert np.allclose(shares, 1 / 3, atol=0.01)
    assert set(rows.ravel()) == set(range(100))


def test_a_step_depends_on_the_seed_and_not_on_the_length_of_the_run():
    task = toy_task([0, 1] * 20, [UNLABELLED] * 30)
    short, long, other = (
        draw_rows(task, Sampling(steps, 8, ROLES, balanced=True), (seed,))
        for steps, seed in ((10, 0), (50, 0), (10, 1))
    )
    for role in ROLES:
        assert np.array_equal(short[role], long[role][:10])
        assert not np.array_equal(short[role], other[role])


def test_source_images_without_a_class_are_drawn_only_on_request():
    task = toy_task([0, UNKNOWN, UNLABELLED, 1], [UNLABELLED] * 4)
    for unknowns, expected in ((False, {0, 3}), (True, {0, 1, 3})):
        rows = draw_rows(task, Sampling(20, 2, ("source",), source_unknowns=unknowns), (0,))
        assert set(rows["source"].ravel()) == expected
        assert rows["target"].shape == (20, 0)
