# mmdet's Cascade R-CNN, with a quarter of each stage's 512 RoIs per image mined.
_base_ = 'mmdet::cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['mmdet_ohem'])
runner_type = 'OHEMRunner'
custom_hooks = [dict(type='MiningLogHook')]

for _stage in _base_.model.train_cfg.rcnn:
    _stage.sampler.type = 'OHEMNMSSampler'
del _stage
