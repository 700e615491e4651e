# VOC07 trainval and test, at short side 600, with 2,000 selective search proposals per image.
_dataset = dict(
    type='AutoDetDataset',
    data_root='data/VOCdevkit',
    num_proposals=2000,
    metainfo=dict(
        classes=(
            'aeroplane', 'bicycle', 'bird', 'boat', 'bottle', 'bus', 'car', 'cat', 'chair', 'cow', 'diningtable',
            'dog', 'horse', 'motorbike', 'person', 'pottedplant', 'sheep', 'sofa', 'train', 'tvmonitor',
        )
    ),
)  # fmt: skip
train_dataloader = dict(
    batch_size=2,
    num_workers=8,
    pin_memory=True,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    batch_sampler=dict(type='AspectRatioBatchSampler'),
    dataset=dict(
        _dataset,
        split='VOC2007/trainval',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='Resize', scale=(1000, 600), keep_ratio=True),
            dict(type='RandomFlip', prob=0.5),
            dict(type='ProjectProposals'),
            dict(type='PackDetInputs'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=8,
    pin_memory=True,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        _dataset,
        split='VOC2007/test',
        test_mode=True,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='EnsureProposals'),  # takes the dataset's num_proposals
            dict(type='Resize', scale=(1000, 600), keep_ratio=True),
            dict(type='ProjectProposals'),
            dict(type='PackDetInputs', meta_keys=('img_path', 'ori_shape', 'img_shape', 'scale_factor')),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='VOCAP')
test_evaluator = val_evaluator
del _dataset
