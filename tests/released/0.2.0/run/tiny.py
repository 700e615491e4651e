auto_scale_lr = dict(base_batch_size=1.0, enable=False)
custom_hooks = [
    dict(type='MiningLogHook'),
]
custom_imports = dict(imports=[
    'mmdet_ohem',
])
default_hooks = dict(
    checkpoint=dict(
        by_epoch=False,
        interval=10000,
        max_keep_ckpts=4,
        type='CheckpointHook'),
    logger=dict(interval=100, type='LoggerHook'),
    visualization=dict(type='DetVisualizationHook'))
default_scope = 'mmdet'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
launcher = 'none'
load_from = None
log_level = 'ERROR'
log_processor = dict(by_epoch=False, type='LogProcessor', window_size=20)
model = dict(
    backbone=dict(
        frozen_convs=0, layers=[
            8,
            'pool',
            8,
            'pool',
            8,
        ], type='VGGTrunk'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        non_blocking=True,
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='DetDataPreprocessor'),
    init_cfg=dict(source='scratch', type='ImageNetWeights'),
    precision='fp32',
    roi_head=dict(
        bbox_head=dict(
            bbox_coder=dict(
                target_stds=[
                    0.1,
                    0.1,
                    0.2,
                    0.2,
                ], type='DeltaXYWHBBoxCoder'),
            dropout=0.0,
            fc_channels=[
                32,
            ],
            in_channels=8,
            loss_bbox=dict(beta=1.0, type='SmoothL1Loss'),
            loss_cls=dict(type='CrossEntropyLoss'),
            num_classes=2,
            roi_feat_size=2,
            type='FCBBoxHead'),
        bbox_roi_extractor=dict(
            output_size=2, stride=4, type='RoIPoolExtractor'),
        type='StandardRoIHead'),
    test_cfg=dict(
        rcnn=dict(
            max_per_img=100,
            nms=dict(iou_threshold=0.3, type='nms'),
            score_thr=0.001)),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(bg_lo=0.0, fg_iou_thr=0.5, type='FastRCNNAssigner'),
            pos_weight=-1,
            sampler=dict(
                num=8,
                screen=dict(on_gpu=False, rank=8),
                type='OHEMNMSSampler'))),
    type='TunedFastRCNN')
optim_wrapper = dict(
    accumulative_counts=2,
    optimizer=dict(lr=0.002, type='AdamW'),
    type='OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, gamma=0.1, milestones=[
        160,
    ], type='MultiStepLR'),
]
randomness = dict(seed=0)
resume = False
runner_type = 'OHEMRunner'
set_by_flags = True
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='/example/scenes',
        metainfo=dict(classes=[
            'disc',
            'square',
        ]),
        num_proposals=300,
        part='val',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(num_proposals=2000, type='EnsureProposals'),
            dict(keep_ratio=True, scale=(
                128,
                96,
            ), type='Resize'),
            dict(type='ProjectProposals'),
            dict(
                meta_keys=(
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                ),
                type='PackDetInputs'),
        ],
        split=None,
        test_mode=True,
        type='AutoDetDataset'),
    num_workers=0,
    persistent_workers=False,
    prefetch_factor=None,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(type='VOCAP')
train_cfg = dict(max_iters=200, type='IterBasedTrainLoop', val_interval=1400)
train_dataloader = dict(
    batch_sampler=dict(type='AspectRatioBatchSampler'),
    batch_size=1,
    dataset=dict(
        data_root='/example/scenes',
        metainfo=dict(classes=[
            'disc',
            'square',
        ]),
        num_proposals=300,
        part='train',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(keep_ratio=True, scale=(
                128,
                96,
            ), type='Resize'),
            dict(prob=0.5, type='RandomFlip'),
            dict(type='ProjectProposals'),
            dict(type='PackDetInputs'),
        ],
        split=None,
        type='AutoDetDataset'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=True,
    prefetch_factor=None,
    sampler=dict(shuffle=True, type='InfiniteSampler'))
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='/example/scenes',
        metainfo=dict(classes=[
            'disc',
            'square',
        ]),
        num_proposals=300,
        part='val',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(num_proposals=2000, type='EnsureProposals'),
            dict(keep_ratio=True, scale=(
                128,
                96,
            ), type='Resize'),
            dict(type='ProjectProposals'),
            dict(
                meta_keys=(
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                ),
                type='PackDetInputs'),
        ],
        split=None,
        test_mode=True,
        type='AutoDetDataset'),
    num_workers=0,
    persistent_workers=False,
    prefetch_factor=None,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(type='VOCAP')
visualizer = dict(
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = 'run'
