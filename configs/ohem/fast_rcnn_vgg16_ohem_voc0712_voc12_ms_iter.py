# M + B: multi-scale, with iterative box regression and voting.
_base_ = 'fast_rcnn_vgg16_ohem_voc0712_voc12.py'

model = dict(
    test_cfg=dict(
        rcnn=dict(
            pyramid=dict(scales=[480, 576, 688, 864, 1000], max_size=1000, side=224),
            iterative=dict(score_thr=0.1, vote_iou_thr=0.5),
        )
    )
)
_base_.train_dataloader.dataset.pipeline[2] = dict(
    type='RandomChoiceResize', scales=[(1000, side) for side in (480, 576, 688, 864, 900)], keep_ratio=True
)
# The pyramid is made from the largest scale.
_base_.test_dataloader.dataset.pipeline[2].scale = (1000, 1000)
