# M: multi-scale training and testing.
_base_ = ['../baselines/fast_rcnn_vgg16_voc_ms.py', '../_base_/ohem.py']

model = _base_.pop('ohem')
