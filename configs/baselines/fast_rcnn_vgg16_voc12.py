# VOC12 trainval, tested on VOC12. The schedule is the paper's for VOC07.
_base_ = 'fast_rcnn_vgg16_voc.py'

train_dataloader = dict(dataset=dict(split='VOC2012/trainval'))
test_dataloader = dict(dataset=dict(split='VOC2012/test', labelled=False))
# VOC12 test has no public labels: `test` writes the server's files instead.
val_dataloader = val_evaluator = val_cfg = None
test_evaluator = dict(outfile_prefix='work_dirs/results/VOC2012/Main/comp4_det_test')
