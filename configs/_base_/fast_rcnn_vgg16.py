# Fast R-CNN on VGG16, with the paper's heuristic sampling.
model = dict(
    type='TunedFastRCNN',
    precision='auto',
    init_cfg=dict(type='ImageNetWeights', source='timm/vgg16.tv_in1k'),
    data_preprocessor=dict(
        type='PaddedBatchPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        non_blocking=True,
    ),
    backbone=dict(type='VGGTrunk', frozen_convs=4),
    roi_head=dict(
        type='FastRCNNRoIHead',
        bbox_roi_extractor=dict(type='RoIPoolExtractor', output_size=7, stride=16),
        bbox_head=dict(
            type='FCBBoxHead',
            in_channels=512,
            roi_feat_size=7,
            fc_channels=[4096, 4096],
            dropout=0.5,
            num_classes=20,
            bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.1, 0.1, 0.2, 0.2]),
            loss_cls=dict(type='CrossEntropyLoss'),
            loss_bbox=dict(type='SmoothL1Loss', beta=1.0),
        ),
    ),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(type='FastRCNNAssigner', fg_iou_thr=0.5, bg_lo=0.1),
            sampler=dict(type='RandomSampler', num=64, pos_fraction=0.25),
            pos_weight=-1,
        )
    ),
    # One setting for every sampler, so that they can be compared.
    test_cfg=dict(rcnn=dict(score_thr=0.001, nms=dict(type='nms', iou_threshold=0.3), max_per_img=100)),
)
