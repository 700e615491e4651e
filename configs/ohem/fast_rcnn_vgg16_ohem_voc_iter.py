# B: iterative box regression and voting, at test time.
_base_ = 'fast_rcnn_vgg16_ohem_voc.py'

model = dict(test_cfg=dict(rcnn=dict(iterative=dict(score_thr=0.1, vote_iou_thr=0.5))))
