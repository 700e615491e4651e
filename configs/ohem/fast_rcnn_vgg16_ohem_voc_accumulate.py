# N = 2 in the memory of one image. mmengine counts each image as an iteration, so all counts are doubled.
# --accumulate N does the same to any config.
_base_ = 'fast_rcnn_vgg16_ohem_voc.py'

train_dataloader = dict(batch_size=1)
optim_wrapper = dict(accumulative_counts=2)
train_cfg = dict(max_iters=160000, val_interval=40000)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[60000, 120000], gamma=0.1)]
default_hooks = dict(checkpoint=dict(interval=10000))
auto_scale_lr = dict(base_batch_size=1)
