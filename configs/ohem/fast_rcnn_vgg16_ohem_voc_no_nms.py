# Ablation: near-duplicates are not suppressed.
_base_ = 'fast_rcnn_vgg16_ohem_voc.py'

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(iou_thr=None))))
