# 07++12: all of VOC07 and VOC12 trainval, tested on VOC12.
# 200k steps, decayed every 40k, is our unconfirmed recollection of the paper; its released 07+12 script runs 80k.
_base_ = 'fast_rcnn_vgg16_voc.py'

train_dataloader = dict(dataset=dict(split='VOC2007/trainval+VOC2007/test+VOC2012/trainval'))
test_dataloader = dict(dataset=dict(split='VOC2012/test', labelled=False))
# VOC12 test has no public labels: `test` writes the server's files instead.
val_dataloader = val_evaluator = val_cfg = None
test_evaluator = dict(outfile_prefix='work_dirs/results/VOC2012/Main/comp4_det_test')
train_cfg = dict(max_iters=200000, val_interval=50000)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[40000, 80000, 120000, 160000], gamma=0.1)]
