# A small recipe for a laptop, with heuristic sampling: ResNet-18, short side 384, three passes over VOC07.
_base_ = 'fast_rcnn_vgg16_voc.py'

model = dict(
    init_cfg=dict(source='timm/resnet18.tv_in1k'),
    backbone=dict(_delete_=True, type='ResNetTrunk', depth=18, frozen_stages=2),
    roi_head=dict(
        bbox_roi_extractor=dict(output_size=4),
        bbox_head=dict(in_channels=768, roi_feat_size=4, fc_channels=[512], dropout=0.0, norm=True),
    ),
)
_base_.train_dataloader.dataset.pipeline[2].scale = (640, 384)
_base_.val_dataloader.dataset.pipeline[2].scale = (640, 384)
_base_.test_dataloader.dataset.pipeline[2].scale = (640, 384)

train_cfg = dict(max_iters=7500, val_interval=7500)
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=0.05, end=375),
    dict(type='LinearLR', by_epoch=False, start_factor=1.0, end_factor=0.02, begin=3750, end=7500),
]
optim_wrapper = dict(
    _delete_=True,
    type='OptimWrapper',
    optimizer=dict(type='FusedAdamW', lr=3e-5, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(roi_head=dict(lr_mult=12.0))),  # the head starts from nothing
)
default_hooks = dict(checkpoint=dict(interval=1500))
