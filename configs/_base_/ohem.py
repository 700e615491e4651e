# The paper's OHEM, as changes to a baseline's model. A config applies them with `model = _base_.pop('ohem')`.
ohem = dict(
    train_cfg=dict(
        rcnn=dict(assigner=dict(bg_lo=0.0), sampler=dict(_delete_=True, type='OHEMNMSSampler', num=64, iou_thr=0.7))
    )
)
