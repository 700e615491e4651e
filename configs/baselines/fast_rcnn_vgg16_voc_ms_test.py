# M at test time only.
_base_ = 'fast_rcnn_vgg16_voc.py'

model = dict(test_cfg=dict(rcnn=dict(pyramid=dict(scales=[480, 576, 688, 864, 1000], max_size=1000, side=224))))
# The pyramid is made from the largest scale.
_base_.val_dataloader.dataset.pipeline[2].scale = (1000, 1000)
_base_.test_dataloader.dataset.pipeline[2].scale = (1000, 1000)
