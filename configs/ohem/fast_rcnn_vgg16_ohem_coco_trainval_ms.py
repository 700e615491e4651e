# M on train + val. test-dev has no public labels: `test` writes the server's file instead.
_base_ = 'fast_rcnn_vgg16_ohem_coco_ms.py'

train_dataloader = dict(dataset=dict(split='train2017+val2017'))
test_dataloader = dict(dataset=dict(split='test-dev2017', labelled=False))
val_dataloader = val_evaluator = val_cfg = None
test_evaluator = dict(outfile_prefix='work_dirs/results/detections_test-dev2017_ohem_results')
