# Ablation: B = 2048, with no foreground quota and a higher learning rate.
_base_ = 'fast_rcnn_vgg16_voc_bg0.py'

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(num=1024, pos_fraction=1.0))))
optim_wrapper = dict(optimizer=dict(lr=0.003))
