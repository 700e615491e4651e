import numpy as np
import pytest
from scipy import stats

from mmdet_ohem.evaluation.comparison import Comparison, compare_scores, draw_image_weights, score_run
from mmdet_ohem.evaluation.matching import Matches


def make_run(is_true, image_indices, gt_image_indices, scores=None):
    count, gt_count = len(is_true), len(gt_image_indices)
    scores = np.linspace(0.9, 0.1, count) if scores is None else scores
    detections = np.array(image_indices), np.zeros((count, 4)), scores, np.zeros(count, int), np.array(is_true, bool)
    objects = np.array(gt_image_indices), np.zeros((gt_count, 4)), np.zeros(gt_count, int)
    return Matches(np.array(['a']), np.array(['x'] * (max(gt_image_indices) + 1)), *detections, *objects)


def simulate_run(rng, separation, image_count=80):
    """One object and three false positives per image. A seed changes how far their scores are apart."""
    is_true = np.arange(4 * image_count) < image_count
    scores = rng.normal(size=len(is_true)) + is_true * (separation + rng.normal(0, 0.15))
    order = np.argsort(-scores)
    return make_run(is_true[order], order % image_count, range(image_count), 1 / (1 + np.exp(-scores[order])))


def test_scores_by_hand_and_under_resampling():
    run = make_run([1, 0, 0, 1, 0], [0, 1, 0, 1, 1], [0, 1])
    scores = score_run(run, np.array([[0.5, 1.0]]), np.array([[1.0, 1], [0, 2]]))
    assert scores.ap50.tolist() == [75, 50]  # precisions 1 and 2/4; then image 1 twice: 2/4
    assert (scores.false_positives.tolist(), scores.false_positives_at_half.tolist()) == ([1, 2], [2, 2])
    assert (draw_image_weights(7).sum(1) == 7).all()


def test_one_sampler_under_other_seeds_is_no_different():
    rng = np.random.default_rng(0)
    verdicts = [
        Comparison.from_runs({name: [simulate_run(rng, 1.5) for _ in range(3)] for name in 'ab'}).compare('a', 'b')
        for _ in range(20)
    ]
    assert sum(verdict[key].verdict != 'noise' for verdict in verdicts for key in ('ap50', 'false_positives')) <= 2


def test_a_large_gain_is_found_but_never_from_one_seed():
    rng = np.random.default_rng(0)
    runs = {name: [simulate_run(rng, separation) for _ in range(3)] for name, separation in (('a', 0.7), ('b', 2.2))}
    comparison = Comparison.from_runs(runs)
    assert [comparison.compare(*names)['false_positives'].verdict for names in ('ab', 'ba')] == ['better', 'worse']
    single = Comparison.from_runs({name: group[:1] for name, group in runs.items()}).compare('a', 'b')
    assert {(difference.verdict, difference.interval) for difference in single.values()} == {('one seed', None)}


def test_the_interval_is_welchs_without_image_noise_and_widens_with_it():
    baseline, variant = np.array([50.0, 52, 53]), np.array([55.0, 56, 59])
    groups = [np.repeat(group[:, None], 201, 1) for group in (baseline, variant)]
    expected = stats.ttest_ind(variant, baseline, equal_var=False).confidence_interval()
    assert compare_scores(*groups, is_count=False).interval == pytest.approx(tuple(expected))
    groups[1][:, 1:] += np.random.default_rng(0).normal(0, 4, 200)
    assert compare_scores(*groups, is_count=False).verdict == 'noise'
