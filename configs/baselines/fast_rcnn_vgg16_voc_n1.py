# Ablation: all 128 RoIs from one image.
_base_ = 'fast_rcnn_vgg16_voc.py'

model = dict(train_cfg=dict(rcnn=dict(sampler=dict(num=128))))
train_dataloader = dict(batch_size=1)
auto_scale_lr = dict(base_batch_size=1)
