from types import SimpleNamespace

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch.nn import functional
from torch.testing import assert_close

from mmdet_ohem.models import FCBBoxHead, ImageNetWeights, ResNetTrunk, VGGMTrunk, VGGTrunk
from mmdet_ohem.models.pyramid import compute_pyramid_sizes
from mmdet_ohem.utils.errors import UserError


def loaded(file, backbone, head=None, **options):
    ImageNetWeights(str(file), **options)(SimpleNamespace(backbone=backbone, roi_head=SimpleNamespace(bbox_head=head)))
    return backbone.eval(), head and head.eval()


def assert_near(actual, expected):
    assert_close(actual, expected, atol=2e-4 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize('names', ['torchvision', 'timm'])
@torch.no_grad()
def test_backbone_and_fc7_match_torchvisions_vgg16(tmp_path, names, device):
    with torch.device('meta'):
        net = torchvision.models.vgg16()
    net.classifier[0], net.classifier[3] = torch.nn.Linear(25088, 64), torch.nn.Linear(64, 64)  # narrow, to be quick
    net.classifier[6] = torch.nn.Identity()
    for name, weight in net.features.to_empty(device='cpu').named_parameters():
        torch.nn.init.kaiming_normal_(weight) if 'weight' in name else weight.normal_(0, 0.1)
    state = net.state_dict()
    if names == 'timm':
        for old, new, shape in (
            ('classifier.0', 'pre_logits.fc1', (512, 7, 7)),
            ('classifier.3', 'pre_logits.fc2', (64, 1, 1)),
        ):
            state[f'{new}.weight'], state[f'{new}.bias'] = (
                state.pop(f'{old}.weight').view(64, *shape),
                state.pop(f'{old}.bias'),
            )
    save_file(state, tmp_path / 'w.safetensors')
    backbone, head = loaded(tmp_path / 'w.safetensors', VGGTrunk(), FCBBoxHead(fc_channels=[64, 64]))
    x = torch.randn(2, 3, 112, 112)
    expected = net.eval().features[:-1](x)
    with torch.backends.cudnn.flags(allow_tf32=False):
        [actual] = backbone.to(device)(x.to(device))
    assert_near(actual.cpu(), expected)
    assert_near(head.to(device).features(actual).cpu(), net.classifier(expected.flatten(1)))
    assert [p.requires_grad for p in backbone.parameters()] == [False] * 8 + [True] * 18


@torch.no_grad()
def test_the_resnet_joins_torchvisions_last_two_stages(tmp_path):
    net = torchvision.models.resnet18()
    net(torch.randn(4, 3, 64, 64))  # for BatchNorm statistics that are not the defaults
    torch.save(net.eval().state_dict(), tmp_path / 'w.pth')
    backbone, _ = loaded(tmp_path / 'w.pth', ResNetTrunk())
    x = torch.randn(1, 3, 96, 128)
    [actual], third = backbone.train()(x), torch.nn.Sequential(*list(net.children())[:7])(x)
    assert_near(actual[:, :256], 2 * third)
    assert_near(actual[:, 256:], functional.interpolate(net.layer4(third), scale_factor=2, mode='bilinear') / 2)


def test_a_normalised_head_ignores_the_features_scale_and_offset():
    head = FCBBoxHead(in_channels=8, roi_feat_size=2, fc_channels=[16], dropout=0, norm=True)
    pooled = torch.rand(5, 8, 2, 2)
    assert_close(head(7 * pooled + 3), head(pooled), atol=1e-3, rtol=0)
    head(pooled)[0].sum().backward()
    assert head.fcs[0].weight.grad.any()


def test_vggm_shapes_by_hand():
    # 224 -> conv 7/2: 109 -> pool: 54 -> conv 5/2, pad 1: 26 -> pool, rounding up: 13
    backbone = VGGMTrunk()
    assert backbone(torch.zeros(1, 3, 224, 224))[0].shape == (1, 512, 13, 13)
    shapes = [(96, 3, 7, 7), (256, 96, 5, 5), (512, 256, 3, 3), (512, 512, 3, 3), (512, 512, 3, 3)]
    assert [tuple(p.shape) for p in backbone.parameters()][::2] == shapes
    assert [p.requires_grad for p in backbone.parameters()] == [False] * 2 + [True] * 8


@torch.no_grad()
def test_caffe_weights_see_the_input_they_were_trained_on(tmp_path):
    convs = [module for module in VGGMTrunk().features if isinstance(module, torch.nn.Conv2d)]
    torch.save(
        {f'conv{i}.{k}': v for i, conv in enumerate(convs, 1) for k, v in conv.state_dict().items()}, tmp_path / 'm.pth'
    )
    backbone, _ = loaded(tmp_path / 'm.pth', VGGMTrunk())
    bgr = torch.rand(1, 3, 20, 20) * 255
    rgb = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(bgr.flip(1) / 255)
    expected = functional.conv2d(
        bgr - torch.tensor([102.98, 115.95, 122.77])[:, None, None], convs[0].weight, convs[0].bias, 2
    )
    assert_near(backbone.features[0](rgb), expected)


@pytest.mark.parametrize(
    ('state', 'message'),
    [
        (None, 'no such'),
        ({'other': torch.zeros(1)}, 'has no features.0.weight'),
        ({'features.0.weight': torch.zeros(1)}, 'shape'),
    ],
)
def test_a_failed_load_is_an_error(tmp_path, state, message):
    if state:
        torch.save(state, tmp_path / 'w.pth')
    with pytest.raises(UserError, match=message):
        loaded(tmp_path / 'w.pth', VGGTrunk([8]))


def test_a_random_start_must_be_asked_for():
    with pytest.raises(UserError, match='--weights scratch'):
        ImageNetWeights(None)


def test_scales_that_coincide_under_max_size_appear_once():
    scales = [480, 576, 688, 864, 1000]
    assert compute_pyramid_sizes(500, 375, scales, 1000) == [(640, 480), (768, 576), (917, 688), (1000, 750)]
    assert compute_pyramid_sizes(500, 200, scales, 1000) == [(1000, 400)]
