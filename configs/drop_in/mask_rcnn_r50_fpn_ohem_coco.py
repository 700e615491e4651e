# mmdet's Mask R-CNN, with a quarter of its 512 RoIs per image mined.
_base_ = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['mmdet_ohem'])
runner_type = 'OHEMRunner'
custom_hooks = [dict(type='MiningLogHook')]

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(type='OHEMNMSSampler'))))
