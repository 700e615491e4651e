# OHEM on VOC07. It differs from the baseline only in sampling.
_base_ = ['../baselines/fast_rcnn_vgg16_voc.py', '../_base_/ohem.py']

model = _base_.pop('ohem')
