# M: multi-scale training and testing.
_base_ = 'fast_rcnn_vgg16_voc_ms_test.py'

_base_.train_dataloader.dataset.pipeline[2] = dict(
    type='RandomChoiceResize', scales=[(1000, side) for side in (480, 576, 688, 864, 900)], keep_ratio=True
)
