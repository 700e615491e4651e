# VOC07 + VOC12 trainval, tested on VOC07.
# 200k steps, decayed every 40k, is our unconfirmed recollection of the paper; its released 07+12 script runs 80k.
_base_ = 'fast_rcnn_vgg16_voc.py'

train_dataloader = dict(dataset=dict(split='VOC2007/trainval+VOC2012/trainval'))
train_cfg = dict(max_iters=200000, val_interval=50000)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[40000, 80000, 120000, 160000], gamma=0.1)]
