import numpy as np
import pytest
from scipy import ndimage

from mmdet_ohem.experiments.synthetic import draw_image
from mmdet_ohem.proposals import selective_search
from mmdet_ohem.proposals.recall import measure_coverage
from mmdet_ohem.proposals.segment import segment, sort_edges
from mmdet_ohem.utils.boxes import compute_pixel_iou
from mmdet_ohem.utils.errors import UserError


@pytest.mark.stacks
def test_finds_objects_and_repeats_itself():
    for seed in range(3):
        image, objects = draw_image(np.random.default_rng(seed))
        boxes = selective_search(image)
        assert np.array_equal(boxes, selective_search(image.copy()))
        assert compute_pixel_iou(np.array([box for _, box in objects]), boxes).max(1).min() > 0.8


def test_flat_patches_segment_into_their_connected_components():
    patches = np.random.default_rng(0).integers(0, 2, (9, 11)).repeat(4, 0).repeat(4, 1)
    regions, count = segment(*sort_edges(np.dstack([patches * 255] * 3).astype(np.float32)), 36, 44, 10, 1)
    (ones, m), (zeros, n) = ndimage.label(patches), ndimage.label(1 - patches)
    assert count == m + n == len(set(zip(regions.flat, ones.flat, zeros.flat, strict=True)))


@pytest.mark.parametrize('shape', [(2, 2), (8, 8), (3, 5000), (4000, 4), (300, 400), (1500, 2000)])
@pytest.mark.parametrize('noise', [1, 255])
def test_odd_images_get_sound_boxes(shape, noise):
    boxes = selective_search(np.random.default_rng(0).integers(0, noise, (*shape, 3), np.uint8))
    assert 0 < len(boxes) <= 2300
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all() and (boxes[:, 2:] <= shape[::-1]).all()


def test_a_gray_array_is_rejected():
    with pytest.raises(UserError, match='uint8'):
        selective_search(np.zeros((9, 9), np.uint8))


def test_recall_and_mabo_are_means_over_classes():
    objects = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]])
    proposals = np.array([[0, 0, 9, 9], [40, 0, 49, 19]])
    coverage = measure_coverage([(proposals, objects, np.array([0, 0, 1]))], [1, 2])
    assert coverage.recall.tolist() == [0.25, 0.75]
    assert coverage.mabo.tolist() == [0.25, 0.5]
    assert coverage.describe_weak_groups(['a', 'b'], least=2) == [
        'all objects: 2 of 3',
        'class a: 1 of 2',
        'small (under 32 px): 2 of 3',
    ]
