# Ablation: background down to IoU 0.
_base_ = 'fast_rcnn_vggm_voc.py'

model = dict(train_cfg=dict(rcnn=dict(assigner=dict(bg_lo=0.0))))
