# mmdet's Faster R-CNN, with the 128 hardest of the RPN's 1,000 proposals.
_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['mmdet_ohem'])
runner_type = 'OHEMRunner'
custom_hooks = [dict(type='MiningLogHook')]

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(type='OHEMNMSSampler', num=128, iou_thr=0.7, pos_fraction=None))))
