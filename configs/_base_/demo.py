# The demo: a tiny network, from scratch, on synthetic images. Heuristic sampling.
_base_ = '../baselines/fast_rcnn_vgg16_voc.py'

model = dict(
    init_cfg=dict(source='scratch'),
    backbone=dict(layers=[16, 'pool', 32, 'pool', 48, 48], frozen_convs=0),
    roi_head=dict(
        bbox_roi_extractor=dict(output_size=4, stride=4),
        bbox_head=dict(in_channels=48, roi_feat_size=4, fc_channels=[128], dropout=0.0),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=32))),
)
for _loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    _loader.num_workers = 0
    _loader.dataset.num_proposals = 300
    _loader.dataset.pipeline[2].scale = (128, 96)
del _loader

train_cfg = dict(max_iters=700, val_interval=700)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[560], gamma=0.1)]
optim_wrapper = dict(_delete_=True, type='OptimWrapper', optimizer=dict(type='AdamW', lr=0.002))
default_hooks = dict(logger=dict(interval=100))
randomness = dict(seed=0)
