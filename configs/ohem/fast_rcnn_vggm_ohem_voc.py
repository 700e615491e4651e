# OHEM on VGG-M.
_base_ = ['../baselines/fast_rcnn_vggm_voc.py', '../_base_/ohem.py']

model = _base_.pop('ohem')
