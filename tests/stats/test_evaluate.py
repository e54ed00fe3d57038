import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from allocator.stats.evaluate import model_quality, policy_value


@pytest.mark.parametrize("seed", range(4))
def test_model_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    predictions = rng.random(500).round(seed + 1)
    labels = (rng.random(500) < 0.1 + 0.5 * predictions).astype(float)
    quality = model_quality(labels, predictions)
    baseline = log_loss(labels, np.full(500, labels.mean()))
    assert quality["auc"] == pytest.approx(roc_auc_score(labels, predictions))
    assert quality["rig"] == pytest.approx(1 - log_loss(labels, predictions) / baseline)
    assert quality["calibration"] == pytest.approx(predictions.sum() / labels.sum())


def test_one_class_gives_nulls():
    quality = model_quality(np.zeros(5), np.full(5, 0.2))
    assert (quality["rig"], quality["calibration"], quality["auc"]) == (None, None, None)


def test_a_models_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    for predictions in rng.random((400, 400)):
        quality = model_quality((rng.random(400) < predictions).astype(float), predictions)
        spans = (quality["auc_interval"], quality["calibration_interval"])
        covered.append([low < truth < high for (low, high), truth in zip(spans, (5 / 6, 1), strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_a_replayed_policys_intervals_cover_its_true_value():
    rng, covered = np.random.default_rng(0), []
    logging, rates = np.array([0.7, 0.2, 0.1]), np.array([0.1, 0.2, 0.6])
    for actions in rng.choice(3, (400, 1000), p=logging):
        rewards = (rng.random(1000) < rates[actions]).astype(float)
        value = policy_value(rewards, logging[actions], np.full(1000, 1 / 3))
        covered.append([low < 0.3 < high for low, high in (value["ips_interval"], value["snips_interval"])])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_wrong_propensities_are_pointed_out():
    value = policy_value(np.tile([0.0, 1.0], 500), np.full(1000, 0.25), np.full(1000, 0.5))
    assert (value["ips"], value["snips"]) == (1, 0.5)
    assert value["notes"][0].startswith("The weights average 2, not 1")
