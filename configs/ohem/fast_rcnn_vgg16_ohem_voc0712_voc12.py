# OHEM, on the baseline's data and schedule.
_base_ = ['../baselines/fast_rcnn_vgg16_voc0712_voc12.py', '../_base_/ohem.py']

model = _base_.pop('ohem')
