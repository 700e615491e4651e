# The recipe of the authors' released script: 40k steps, NMS within each label, and every proposal.
_base_ = 'fast_rcnn_vgg16_ohem_voc_label_nms.py'

for _loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    _loader.dataset.num_proposals = 100000  # the limit of a proposal store
del _loader

train_cfg = dict(max_iters=40000)
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[30000], gamma=0.1)]
