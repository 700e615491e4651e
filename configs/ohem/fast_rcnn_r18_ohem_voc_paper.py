# The laptop recipe with the paper's mining and nothing else.
_base_ = ['../baselines/fast_rcnn_r18_voc.py', '../_base_/ohem.py']

model = _base_.pop('ohem')
