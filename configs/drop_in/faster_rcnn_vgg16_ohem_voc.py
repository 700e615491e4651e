# Faster R-CNN on VGG16 and VOC07, with OHEM on 2,000 of the RPN's proposals. The schedule is Fast R-CNN's.
_base_ = '../ohem/fast_rcnn_vgg16_ohem_voc.py'

del _base_.model['precision']
_nms = dict(type='nms', iou_threshold=0.7)
model = dict(
    type='FasterRCNN',
    rpn_head=dict(
        type='RPNHead',
        in_channels=512,
        feat_channels=512,
        anchor_generator=dict(type='AnchorGenerator', scales=[8, 16, 32], ratios=[0.5, 1.0, 2.0], strides=[16]),
        loss_bbox=dict(type='SmoothL1Loss', beta=1 / 9),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type='RandomSampler', num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rcnn=dict(sampler=dict(num=256)),  # 64 are mined
        rpn_proposal=dict(nms_pre=12000, max_per_img=2000, nms=_nms, min_bbox_size=16),
    ),
    test_cfg=dict(rpn=dict(nms_pre=6000, max_per_img=300, nms=_nms, min_bbox_size=16)),
)
val_dataloader = test_dataloader = dict(batch_size=1)  # an RPN's proposals depend on the padding
for _loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    _loader.dataset.num_proposals = None
    _loader.dataset.pipeline = [step for step in _loader.dataset.pipeline if 'Proposals' not in step.type]
del _nms, _loader
