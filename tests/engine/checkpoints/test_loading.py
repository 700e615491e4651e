import pytest
import torch
import torchvision
from helpers import narrow, serve_directory
from mmdet.registry import MODELS
from mmengine.hub import get_config

from mmdet_ohem.apis import Predictor
from mmdet_ohem.apis.config import load_config, set_num_classes
from mmdet_ohem.engine.checkpoints.loading import load_weights
from mmdet_ohem.models import ImageNetWeights, ResNetTrunk
from mmdet_ohem.utils.errors import UserError


@pytest.mark.parametrize(('saved_depth', 'depth'), [(34, 18), (18, 34)])
def test_another_resnet_is_rejected(tmp_path, saved_depth, depth):
    torch.save(torchvision.models.get_model(f'resnet{saved_depth}').state_dict(), tmp_path / 'imagenet.pth')
    model = torch.nn.ModuleDict(dict(backbone=ResNetTrunk(depth)))
    with pytest.raises(UserError, match=r'layer1\.2'):
        ImageNetWeights(str(tmp_path / 'imagenet.pth'))(model)
    state = {f'backbone.{key}': value for key, value in ResNetTrunk(saved_depth).state_dict().items()}
    with pytest.raises(UserError, match=r'does not fit.*layer1\.2'):
        load_weights(model, {'state_dict': state}, 'checkpoint', complete=False)


def test_soft_nms_is_rejected_in_fast_rcnn():
    with pytest.raises(UserError, match='soft_nms'):
        MODELS.build(load_config('_base_/demo.py', {'model.test_cfg.rcnn.nms.type': 'soft_nms'}).model)


def test_every_cascade_stage_and_the_mask_head_are_matched_by_name():
    def build_model(class_count):
        cfg = get_config('mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py')
        narrow(cfg.model.roi_head)
        set_num_classes(cfg, class_count)
        return torch.nn.ModuleDict(dict(roi_head=MODELS.build(cfg.model.roi_head)))

    old, new = build_model(3), build_model(1)
    checkpoint = dict(state_dict=old.state_dict(), meta=dict(dataset_meta=dict(classes=['cat', 'Dog', 'cow'])))
    load_weights(new, checkpoint, 'checkpoint', complete=False, classes=['dog'])
    for old_head, new_head in zip(old.roi_head.bbox_head, new.roi_head.bbox_head, strict=True):
        assert torch.equal(new_head.fc_cls.weight, old_head.fc_cls.weight[[1, 3]])
        assert torch.equal(new_head.fc_reg.weight, old_head.fc_reg.weight)  # class-agnostic
    assert torch.equal(new.roi_head.mask_head[2].conv_logits.weight, old.roi_head.mask_head[2].conv_logits.weight[[1]])


def test_a_checkpoint_url_is_downloaded_once(trained, synthetic_data):
    image = synthetic_data / 'JPEGImages/test_0000.jpg'
    expected = Predictor(trained / 'tiny.py', trained, score_thr=0.1)(image)
    with serve_directory(trained) as url:
        assert expected and Predictor(trained / 'tiny.py', f'{url}/iter_120.pth', score_thr=0.1)(image) == expected
    assert Predictor(trained / 'tiny.py', f'{url}/iter_120.pth', score_thr=0.1)(image) == expected
