import copy

import pytest
import torch
from helpers import make_item, random_boxes
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.models import FastRCNN
from mmengine.dataset import Compose, pseudo_collate
from torch.testing import assert_close
from torchvision.ops import box_iou

from mmdet_ohem.apis.training import train
from mmdet_ohem.models.pyramid import Pyramid
from mmdet_ohem.ops import find_nearest_scale
from mmdet_ohem.utils.images import read_image


@pytest.fixture
def model(trained, device):
    return init_detector(
        trained / 'tiny.py', str(trained / 'iter_120.pth'), 'random', device, {'model.precision': 'fp32'}
    )


@pytest.fixture
def image(synthetic_data):
    return str(synthetic_data / 'JPEGImages/test_0000.jpg')


def assert_same(one, other):
    assert len(one) > 1 and torch.equal(one.labels.cpu(), other.labels.cpu())
    assert_close((one.bboxes, one.scores), (other.bboxes, other.scores), atol=1e-3, rtol=0, check_device=False)


@torch.no_grad()
def test_equals_mmdets_own_prediction(model, image, monkeypatch):
    monkeypatch.setattr('mmdet_ohem.models.pyramid.CHUNK_SIZE', 17)
    batch = pseudo_collate([Compose(model.cfg.test_dataloader.dataset.pipeline)(dict(img_path=image))])
    batch = model.data_preprocessor(batch)
    upstream = FastRCNN.predict(model, batch['inputs'], batch['data_samples'])[0].pred_instances
    assert_same(inference_detector(model, image).pred_instances, upstream)


def test_one_scale_and_one_pass_are_plain_testing(model, image):
    plain = inference_detector(model, image).pred_instances
    model.roi_head.test_cfg.update(
        pyramid=dict(scales=[96, 5000], max_size=128), iterative=dict(score_thr=1, vote_iou_thr=0.99999)
    )
    assert_same(inference_detector(model, image).pred_instances, plain)


@pytest.mark.parametrize(
    'option', [dict(pyramid=dict(scales=[80, 112], max_size=200, side=22)), dict(iterative=dict(score_thr=0.1))]
)
def test_m_and_b_refine_the_same_objects(model, image, option):
    plain = inference_detector(model, image).pred_instances
    model.roi_head.test_cfg.update(option)
    refined = inference_detector(model, image).pred_instances
    assert 0.5 < box_iou(plain.bboxes[:1], refined.bboxes).max() < 1


def test_mmdets_inference_takes_paths_and_arrays(model, image, trained, synthetic_data):
    array = read_image(synthetic_data / image)
    actual = inference_detector(model, image).pred_instances
    assert_same(inference_detector(model, array).pred_instances, actual)
    inferencer = DetInferencer(str(trained / 'tiny.py'), str(trained / 'iter_120.pth'), show_progress=False)
    for prediction in inferencer([image, array])['predictions']:
        assert box_iou(torch.tensor(prediction['bboxes']), actual.bboxes[:1].cpu()).max() > 0.9


def test_bf16_trains_every_weight_and_detects_as_fp32_does(model, image, trained, tmp_path):
    plain = inference_detector(model, image).pred_instances
    model.precision = 'bf16'
    rounded = inference_detector(model, image).pred_instances
    assert rounded.bboxes.dtype == torch.float32 and box_iou(plain.bboxes[:1], rounded.bboxes).max() > 0.9
    options = {'model.precision': 'bf16', 'model.train_cfg.rcnn.sampler': dict(num=4, screen=dict(rank=8, warmup=0))}
    options |= {'load_from': str(trained / 'iter_120.pth'), 'val_dataloader.dataset.indices': 1}
    runner = train(trained / 'tiny.py', work_dir=tmp_path, steps=2, cfg_options=options)
    assert len(runner.optim_wrapper.optimizer.state) == len(list(model.parameters()))  # each had a gradient


@torch.no_grad()
def test_detections_do_not_depend_on_the_batch(model):
    items = [make_item((96, 128)), make_item((141, 75), proposal_count=77), make_item((50, 61), proposal_count=0)]
    together = model.test_step(pseudo_collate(copy.deepcopy(items)))
    assert [len(sample.pred_instances) > 0 for sample in together] == [True, True, False]
    for item, sample in zip(items, together, strict=True):
        [alone] = model.test_step(pseudo_collate([item]))
        assert_close(dict(alone.pred_instances.items()), dict(sample.pred_instances.items()), atol=0, rtol=0)


@torch.no_grad()
def test_a_pyramid_scores_each_box_as_its_level_alone_would(model, device):
    image, boxes = torch.randn(1, 3, 96, 128, device=device), random_boxes(80, 130).to(device)
    sizes = [(64, 48), (128, 96), (171, 128)]
    pyramid = Pyramid(model, image, sizes, side=20)
    levels, actual = find_nearest_scale(boxes, pyramid.factors[:, 0], 20), pyramid.predict(boxes)
    assert len(levels.unique()) == 3
    for level, size in enumerate(sizes):
        expected = Pyramid(model, image, [size]).predict(boxes[levels == level])
        assert_close(tuple(tensor[levels == level] for tensor in actual), expected, atol=1e-3, rtol=0)
