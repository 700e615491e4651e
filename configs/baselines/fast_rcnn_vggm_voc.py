# The baseline on VGG-M. No hub has its ImageNet weights: pass --weights FILE.
_base_ = 'fast_rcnn_vgg16_voc.py'

model = dict(
    init_cfg=dict(source=None),
    backbone=dict(type='VGGMTrunk', frozen_convs=1),
    roi_head=dict(bbox_roi_extractor=dict(output_size=6), bbox_head=dict(roi_feat_size=6, fc_channels=[4096, 1024])),
)
