# OHEM for a laptop, and the config to start with your own data: the paper's 64 hard RoIs, and random ones beside them.
_base_ = 'fast_rcnn_r18_ohem_voc_paper.py'

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(random_foreground=48, random_background=64))))
