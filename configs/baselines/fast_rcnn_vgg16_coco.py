# COCO train2017, tested on val2017. Classes come from the annotation files.
# 240k steps, decayed at 160k, is our unconfirmed recollection of the paper.
_base_ = 'fast_rcnn_vgg16_voc.py'

model = dict(roi_head=dict(bbox_head=dict(num_classes=80)))
train_dataloader = dict(dataset=dict(split='train2017', data_root='data/coco', metainfo=None))
val_dataloader = dict(dataset=dict(split='val2017', data_root='data/coco', metainfo=None))
test_dataloader = dict(dataset=dict(split='val2017', data_root='data/coco', metainfo=None))
val_evaluator = test_evaluator = dict(type='CocoAP')
train_cfg = dict(max_iters=240000, val_interval=60000)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[160000], gamma=0.1)]
