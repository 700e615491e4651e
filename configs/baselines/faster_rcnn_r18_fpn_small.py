# mmdet's Faster R-CNN FPN, shrunk to ResNet-18, 64 channels and 352 x 264 pixels. It trains on a CPU.
_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['mmdet_ohem'])
runner_type = 'OHEMRunner'

model = dict(
    backbone=dict(
        depth=18, frozen_stages=2, init_cfg=dict(_delete_=True, type='ImageNetWeights', source='timm/resnet18.tv_in1k')
    ),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, finest_scale=28, roi_layer=dict(sampling_ratio=1)),
        bbox_head=dict(in_channels=64, fc_out_channels=256),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=1000)),
    test_cfg=dict(rcnn=dict(score_thr=0.01)),
)
for _loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    for _step in _loader.dataset.pipeline:
        if _step.type == 'Resize':
            _step.scale = (352, 264)
del _loader, _step

train_dataloader = dict(sampler=dict(_delete_=True, type='InfiniteSampler'))
train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=700, val_interval=5000)
optim_wrapper = dict(optimizer=dict(_delete_=True, type='FusedAdamW', lr=3e-4))
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=0.1, end=20),
    dict(type='LinearLR', by_epoch=False, start_factor=1.0, end_factor=0.02, begin=350, end=700),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=500, max_keep_ckpts=1))
log_processor = dict(by_epoch=False)
