import tracemalloc
from itertools import islice

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from shiftbench.datamodules.loading.batch_plan import BatchPlan
from shiftbench.datamodules.loading.sampling import BLOCK_STEPS, Sampling, Selection, draw_rows
from shiftbench.datamodules.task import ROLES, UNKNOWN, UNLABELLED
from tests.toys import toy_data, toy_task

SELECTIONS = [
    Selection(),
    Selection(domains=("source",)),
    Selection(domains=()),
    Selection(pairs=np.c_[np.arange(41)[::-1], np.arange(41)]),
]
STAGES = st.tuples(
    st.builds(
        Sampling,
        steps=st.integers(1, 2 * BLOCK_STEPS + 20),
        batch_size=st.integers(1, 5),
        balanced=st.booleans(),
        crop=st.sampled_from(["fixed", "resized"]),
    ),
    st.sampled_from(SELECTIONS),
)


def rows_of(task, sampling, seed=0, **selection):
    """Return the [steps, B] rows of each domain."""
    blocks = draw_rows(task, sampling, Selection(**selection), (seed,))
    blocks = list(islice(blocks, sampling.steps // BLOCK_STEPS + 1))
    return {role: np.vstack([block[role] for block in blocks])[: sampling.steps] for role in ROLES}


def single_batches(plan, data, count, start=0):
    """Return the step and both domains' indices of each of `count` batches."""
    batches = (
        batch
        for call in plan.draw(data, start)
        for batch in zip(call.steps, call.source.tolist(), call.target.tolist(), strict=True)
    )
    return list(islice(batches, count))


@given(st.integers(2, 40), st.integers(1, 50), st.integers(1, 2 * BLOCK_STEPS + 20))
def test_a_pass_repeats_no_image_and_drops_its_incomplete_batch(images, size, steps):
    task = toy_task([0] * 50, [UNLABELLED] * images)
    rows = rows_of(task, Sampling(steps, size))["target"]
    size = min(size, images)
    assert rows.shape == (steps, size)
    for start in range(0, steps, images // size):
        one_pass = rows[start : start + images // size].ravel()
        assert len(set(one_pass)) == len(one_pass)


def test_balanced_sampling_evens_out_the_source_classes():
    task = toy_task([0] * 90 + [1] * 9 + [2], [UNLABELLED] * 40)
    rows = rows_of(task, Sampling(1000, 30, balanced=True))["source"]
    shares = np.bincount(task.source.labels[rows].ravel()) / rows.size
    assert np.allclose(shares, 1 / 3, atol=0.01)
    assert set(rows.ravel()) == set(range(100))


def test_a_step_depends_on_the_seed_and_not_on_the_length_of_the_run():
    task = toy_task([0, 1] * 20, [UNLABELLED] * 30)
    short, long, other = (
        rows_of(task, Sampling(steps, 8, balanced=True), seed)
        for steps, seed in ((10, 0), (50, 0), (10, 1))
    )
    for role in ROLES:
        assert np.array_equal(short[role], long[role][:10])
        assert not np.array_equal(short[role], other[role])


def test_source_images_without_a_class_are_drawn_only_on_request():
    task = toy_task([0, UNKNOWN, UNLABELLED, 1], [UNLABELLED] * 4)
    sampling = Sampling(20, 2, balanced=False)
    for unknowns, expected in ((False, {0, 3}), (True, {0, 1, 3})):
        rows = rows_of(task, sampling, domains=("source",), source_unknowns=unknowns)
        assert set(rows["source"].ravel()) == expected
        assert rows["target"].shape == (20, 0)


@given(
    stages=st.lists(STAGES, min_size=1, max_size=3),
    steps_per_call=st.none() | st.integers(1, BLOCK_STEPS + 20),
    position=st.integers(0, 2000),
)
@example([(Sampling(600, 3), Selection())], None, BLOCK_STEPS)
@example([(Sampling(600, 3), Selection())], 7, BLOCK_STEPS + 1)
@example([(Sampling(300, 3), Selection())] * 2, 7, 300)
@example([(Sampling(300, 3), Selection())] * 2, BLOCK_STEPS, 299)
def test_a_stream_that_starts_later_is_the_tail_of_the_whole(stages, steps_per_call, position):
    data, lengths = toy_data("finetune").task_data, [sampling.steps for sampling, _ in stages]
    count = sum(lengths) + 5  # The last stage never runs out.
    start = position % count
    whole = single_batches(BatchPlan(stages), data, count)
    steps = [step for length in [*lengths[:-1], lengths[-1] + 5] for step in range(length)]
    assert [step for step, _, _ in whole] == steps
    tail = single_batches(BatchPlan(stages, steps_per_call), data, count - start, start)
    assert tail == whole[start:]


def test_the_streams_memory_does_not_grow_with_the_steps():
    data = toy_data("finetune").task_data

    def peak_bytes(blocks):
        """Pass over half of the steps, as a resumed run does, and draw the others."""
        steps = blocks * BLOCK_STEPS
        plan = BatchPlan([(Sampling(steps, 32), Selection())], steps_per_call=BLOCK_STEPS)
        tracemalloc.start()
        try:
            calls = islice(plan.draw(data, steps // 2), blocks // 2)
            assert sum(len(call.steps) for call in calls) == steps // 2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    one_block = 2 * BLOCK_STEPS * 4 * 32 * 8  # Both domains have [steps, 4, B] indices in int64.
    short = peak_bytes(8)
    assert short > one_block
    assert peak_bytes(100) < short + one_block
