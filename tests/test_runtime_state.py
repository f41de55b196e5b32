"""State that the caller reads, writes or keeps."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime_rows import assert_same, part, random_rows, stack, step_through, take

from teb_deploy import TebError, load


@pytest.fixture(scope="module", params=["mixed_model", "frame_model"])
def model(request):
    return load(request.getfixturevalue(request.param))


def test_a_stream_carries_on_from_a_snapshot(model):
    values, stream, other = random_rows(model.schema, 12), model.stream(), model.stream()
    assert not stream.get_state().any()
    step_through(stream, take(values, slice(5)))
    snapshot = stream.get_state()
    expected = step_through(stream, take(values, slice(5, None)))
    other.set_state(snapshot.tolist())
    assert_same(step_through(other, take(values, slice(5, None))), expected)


def test_a_fleet_s_rows_are_read_and_written_in_the_order_given(model):
    values, fleet, other = random_rows(model.schema, 6, 4), model.streams(4), model.streams(4)
    for tick in range(5):
        fleet.step(**take(values, tick))
    other.set_state(fleet.get_state([3, 0]), [1, 2])
    other.set_state(fleet.get_state(1), -1)
    assert other.get_state().any(1).tolist() == [False, True, True, True]
    found = other.step(**take(values, (5, [0, 3, 0, 1])))
    assert_same(part(found, slice(1, None)), part(fleet.step(**take(values, 5)), [3, 0, 1]))


def test_changing_batches_in_several_threads_equal_lone_streams(model):
    def serve(seed):
        values, rng = random_rows(model.schema, 20, 11, seed=seed), np.random.default_rng(seed)
        states, steps = np.zeros((11, model.info.state_size)), {}
        for tick in range(20):
            due = rng.permutation(11)[: rng.integers(1, 12)]
            step, states[due] = model.step(**take(values, (tick, due)), state=states[due])
            if 0 in due:
                steps[tick] = part(step, due.argmin())
        assert_same(stack(steps.values()), model.run(**take(values, (list(steps), 0))))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, range(3)))


@pytest.mark.parametrize("count", [1, 513, 1024])
def test_a_batch_has_as_many_rows_as_states(table_model, count):
    model = load(table_model)
    state = np.zeros((count, model.info.state_size))
    step, after = model.step(np.ones(count), np.ones(count), state=state)
    assert (step.kl.shape, after.shape) == ((count,), state.shape)
    assert after.any(1).all() and not state.any()


def test_scores_only(model):
    values, fleets = random_rows(model.schema, 5, 3), [model.streams(3), model.streams(3)]
    for tick in range(5):
        whole = fleets[0].step(**take(values, tick))
        scores = fleets[1].step(**take(values, tick), scores_only=True)
    assert (scores.prediction, scores.scale, scores.baseline) == (None, None, None)
    np.testing.assert_array_equal([scores.kl, scores.gain], [whole.kl, whole.gain])
    assert scores.ready.all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, size: model.stream().set_state(np.zeros(size + 1)), "shape"),
        (lambda model, size: model.stream().set_state(None), "array of numbers"),
        (lambda model, size: model.streams(3).set_state(np.zeros(size)), "shape"),
        (lambda model, size: model.streams(3).get_state([3]), "below 3"),
        (lambda model, size: model.step([1, 2], [1, 2], state=np.zeros((3, size))), "shape"),
        (lambda model, size: model.step([], [], state=np.zeros((0, size))), "from 1"),
        (lambda model, size: model.step(1, 1, state=np.zeros((1025, size))), "1,024"),
    ],
)
def test_mistaken_states(table_model, call, message):
    model = load(table_model)
    with pytest.raises(TebError, match=message):
        call(model, model.info.state_size)
