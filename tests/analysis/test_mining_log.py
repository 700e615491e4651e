import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmdet_ohem.analysis.mining_log import read_log
from mmdet_ohem.analysis.mining_summary import MAX_POINTS, downsample_curve, summarize
from mmdet_ohem.analysis.training_label_errors import update_candidates
from mmdet_ohem.data.annotations.discovery import Layout
from mmdet_ohem.data.annotations.reader import read_annotations
from mmdet_ohem.models.sampler import MinedTensors, MiningRecord
from mmdet_ohem.utils.boxes import compute_pixel_iou


def test_the_log_shows_learning_and_reaches_the_back_ends(trained):
    curve = read_log(trained)['curve']
    assert [point['step'] for point in curve] == list(range(4, 121, 4))
    assert curve[-1]['loss_all'] < curve[0]['loss_all']
    assert all(p['loss_picked'] > p['loss_all'] and p['pool'] > 16 and p['suppressed'] >= 0 for p in curve)
    rows = map(json.loads, next(trained.glob('*/vis_data/scalars.json')).read_text().splitlines())
    assert [row['mining/loss_all'] for row in rows if 'mining/pool' in row] == [point['loss_all'] for point in curve]


def test_logged_foreground_lies_on_objects_in_the_original_image(trained, synthetic_data):
    objects = {str(record.path): record.get_objects()[0] for record in read_annotations(Layout(synthetic_data)).records}
    overlaps = [
        compute_pixel_iou(np.array([box['box']]), objects[image]).max()
        for image, visits in read_log(trained)['watched'].items()
        for box in visits['early']['boxes'] + visits['late']['boxes']
        if box['label'] < 2
    ]
    assert len(overlaps) > 20 and min(overlaps) > 0.48


def test_the_curve_is_bounded_and_keeps_its_totals():
    curve = downsample_curve([dict(step=step, loss=float(step), classes={'0': 1}) for step in range(1, 1501)])
    spans = np.diff([0] + [point['step'] for point in curve])
    assert len(curve) == MAX_POINTS and sum(point['classes']['0'] for point in curve) == 1500
    assert np.average([point['loss'] for point in curve], weights=spans) == pytest.approx(750.5)


def make_record(metainfo, device='cpu', **columns):
    """Return a one-image record. Columns are lists or tensors with no batch dimension."""
    columns.setdefault('valid', [True] * len(columns['losses']))
    tensors = {name: torch.as_tensor(column, device=device)[None] for name, column in columns.items()}
    return MiningRecord([metainfo], {}, MinedTensors(**tensors))


def test_label_error_candidates_by_hand():
    rows = [  # box, assigned label (2 is background), probabilities
        ([200.0, 0, 210, 10], 2, [0.9, 0]),  # an unlabelled object
        ([201.0, 1, 209, 9], 2, [0.8, 0]),  # the same one
        ([0.0, 0, 45, 100], 2, [0.99, 0]),  # only badly located
        ([0.0, 0, 20, 20], 2, [0.95, 0]),  # a part of an object of its class
        ([300.0, 0, 310, 10], 1, [0.85, 0]),  # labelled as another class
        ([260.0, 0, 270, 10], 2, [0.4, 0]),  # not confident
    ]

    def summarize_rows(selected_rows):
        boxes, labels, logits = zip(*selected_rows, strict=True)
        record = make_record(
            {}, boxes=boxes, labels=labels, losses=[1.0] * len(boxes), indices=range(len(boxes)), logits=logits,
            gt_boxes=[[0.0, 0, 100, 100], [300, 0, 310, 10], [200, 0, 210, 10]], gt_labels=[0, 1, -1],
        )  # fmt: skip
        return summarize([record], SimpleNamespace(compute_probabilities=lambda logits: logits))[0]

    candidates = {}
    for step in (1, 2):
        update_candidates(candidates, summarize_rows(rows), step)
    [entries] = candidates.values()
    assert [(entry['box'][0], entry['label'], entry['visits']) for entry in entries] == [(300, 1, 2), (200, 2, 2)]
    update_candidates(candidates, summarize_rows(rows[5:]), 3)
    assert candidates == {}


def test_images_summarized_together_keep_their_own_metrics(device):
    def record_image(losses, indices, object_count):
        boxes, labels = (
            torch.arange(len(losses))[:, None] * 10 + torch.tensor([0.0, 0, 8, 8]),
            torch.arange(len(losses)),
        )
        return make_record(
            dict(homography_matrix=np.diag([2, 4, 1])), device, boxes=boxes, labels=labels, losses=losses, indices=indices,
            valid=[loss > 0 for loss in losses], logits=torch.eye(len(boxes), 4)[indices],
            gt_boxes=boxes[:object_count], gt_labels=labels[:object_count],
        )  # fmt: skip

    images = [
        record_image([4.0, 3, 2, 1], [0, 2], 1),
        record_image([0.0], [-1], 0),
        record_image([1.0, 5, 0], [1, -1], 0),
    ]
    one, other = summarize(images, SimpleNamespace(compute_probabilities=lambda logits: logits))
    assert [(s.candidate_count, s.suppressed_count, s.mean_loss) for s in (one, other)] == [(4, 1, 2.5), (2, 0, 3)]
    assert (one.boxes.tolist(), one.losses.tolist()) == ([[0, 0, 4, 2], [10, 5, 14, 7]], [4, 2])
    assert (one.labels.tolist(), one.gt_boxes.tolist()) == ([0, 2], [[0, 0, 4, 2]])
    assert (other.boxes.tolist(), other.probabilities.argmax(1).tolist()) == ([[5, 2.5, 9, 4.5]], [1])
