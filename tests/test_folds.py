"""No row is scored by a member that it informed."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from teb_deploy.data.splits import FOLDS
from teb_deploy.data.table.reading import from_arrays
from teb_deploy.nn.table.features import Lags
from teb_deploy.train.table.heads import forward_trace, train_head
from teb_deploy.train.table.planning import Plan
from teb_deploy.train.table.rows.folds import FORWARD, MEMBERS, Folds
from teb_deploy.train.table.stages import judging


def linked(*lengths):
    source, shocks = np.random.default_rng(0).standard_normal((2, sum(lengths)))
    recording = from_arrays(source=source, target=np.roll(source, 1) + shocks)
    if len(lengths) == 1:
        return recording
    series = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    names, starts = tuple(map(str, range(len(lengths)))), np.diff(series, prepend=-1) > 0
    return replace(recording, series=series, series_names=names, breaks=starts)


def learner_of(recording, horizon=1):
    plan = Plan(horizon=horizon, seed=0, device=torch.device("cpu"), history=2)
    return plan.learner(recording, Lags(target=(0, 1), source=(0, 1)))


def outcomes(recording, origins, horizon):
    """The rows that are forecast from those of a mask."""
    stretch = np.cumsum(recording.breaks)
    return {
        later
        for row in np.flatnonzero(origins)
        for later in range(row + 1, min(row + horizon + 1, len(recording)))
        if stretch[later] == stretch[row]
    }


@pytest.mark.parametrize("horizon", [1, 2, 7])
@pytest.mark.parametrize("lengths", [(600,), (300, 1000, 250), (12,) * 60, (12,) * 20 + (400,)])
def test_a_member_trains_on_no_outcome_that_it_scores(lengths, horizon):
    recording = linked(*lengths)
    folds = Folds.of(recording, horizon)
    assert np.bincount(folds.fold) / len(recording) == pytest.approx([1 / FOLDS] * FOLDS, abs=0.02)
    for member, trains in enumerate(folds.trains):
        scores = folds.fold == member if member < FOLDS else folds.is_later
        assert not outcomes(recording, trains, horizon) & outcomes(recording, scores, horizon)
        assert trains.mean() > 0.65


@pytest.mark.parametrize("horizon", [1, 7])
def test_forward_members_see_only_the_earlier_rows_of_each_series(horizon):
    recording = linked(300, 1000, 250)
    folds = Folds.of(recording, horizon)
    for trains in folds.trains[FORWARD]:
        seen = outcomes(recording, trains, horizon)
        for _, rows in recording.rows_by_series():
            assert max(seen & {*rows}) == rows[len(rows) * 4 // 5 - 1]


def test_a_short_series_is_never_cut():
    recording = linked(*[12] * 60)
    assert not np.ptp(Folds.of(recording, 1).fold.reshape(60, 12), axis=1).any()


def test_only_long_series_are_known_by_name():
    assert learner_of(linked(199, 200, 8, 400)).schema.known_series == ("1", "3")


def weights_by_member(learner):
    """Of the prior, the control and the head together."""
    _, model = learner.head(learner.baseline(learner.prior().frozen), beta=30)
    stages = model.control.prior.stage, model.control.stage, model.head
    tensors = (each for stage in stages for each in stage.state_dict().values())
    return torch.cat([each.flatten(1).double() for each in tensors], 1)


@pytest.mark.parametrize("horizon", [1, 4])
@pytest.mark.parametrize("members", [[2], [*range(FOLDS, MEMBERS)]], ids=["fold", "forward"])
def test_the_outcomes_that_a_member_scores_leave_its_weights_unchanged(
    members, horizon, monkeypatch
):
    """The lags, the units and the few numbers that a member takes from the others stay fixed."""
    for name, only in {"prunings": 0.1, "departures": 0.7, "widenings": 0.07}.items():
        monkeypatch.setattr(judging, "TABLES", replace(judging.TABLES, **{name: (only,)}))
    recording = linked(400)
    learner = learner_of(recording, horizon)
    before = weights_by_member(learner)

    scores = learner.folds.fold == members[0] if members[0] < FOLDS else learner.folds.is_later
    target = recording.values["target"].copy()
    target[[*outcomes(recording, scores, horizon)]] *= -3
    changed = replace(recording, values=recording.values | {"target": target})
    # Only outcomes change. As history, the same values rightly bear on the rows that follow.
    monkeypatch.setattr(learner.rows, "recording", changed)
    is_same = (weights_by_member(learner) == before).all(1)
    assert is_same.nonzero()[:, 0].tolist() == members


def test_the_forward_members_own_choices_count_only_their_training_rows(monkeypatch):
    judges = []
    monkeypatch.setattr(judging.Judge, "depart", lambda judge, *_: judges.append(judge))
    recording = linked(400)
    recording.values["target"][320:] += 100
    learner_of(recording).prior()
    [judge] = judges
    is_later = judge.batch.future[..., 0, 0] > 50
    assert judge.counts[is_later].any() and not judge.counts[is_later][:, FORWARD].any()
    assert not judge.counts.diagonal(dim1=0, dim2=2).any()


def test_each_row_is_scored_by_its_own_member_and_the_last_fifth_by_the_forward_ones():
    learner = learner_of(linked(400))
    tested = train_head(learner, learner.prior().frozen, beta=None)

    def forecasts(members, trace):
        past = learner.rows.past.take(torch.as_tensor(trace.row - 1))
        model = tested.head.network.with_members(members)
        return model(model.context(past)).report.mean[0].numpy()

    trace = tested.links.trace
    assert trace.row.tolist() == [*range(2, 400)]
    for member in range(FOLDS):
        own = trace.take(learner.folds.fold[trace.row - 1] == member)
        np.testing.assert_allclose(own.prediction, forecasts(slice(member, member + 1), own), 1e-5)
    forward = forward_trace(tested.head, learner, tested.is_scored)
    assert forward.row.tolist() == [*range(320, 400)]
    weights, locations, _ = np.split(forward.forecast.stage_parameters[:, 0, 0], 3, 1)
    untracked = (weights * locations).sum(1, keepdims=True)
    np.testing.assert_allclose(untracked, forecasts(FORWARD, forward), 1e-5)
