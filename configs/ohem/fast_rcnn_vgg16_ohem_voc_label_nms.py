# Ablation: NMS within each assigned label, as in the authors' code.
_base_ = 'fast_rcnn_vgg16_ohem_voc.py'

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(class_agnostic=False))))
