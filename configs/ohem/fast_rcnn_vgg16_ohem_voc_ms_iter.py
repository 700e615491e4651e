# M + B: multi-scale, with iterative box regression and voting.
_base_ = 'fast_rcnn_vgg16_ohem_voc_ms.py'

model = dict(test_cfg=dict(rcnn=dict(iterative=dict(score_thr=0.1, vote_iou_thr=0.5))))
