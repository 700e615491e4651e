"""What the study compares."""

from dataclasses import dataclass, field

_RCNN = 'model.train_cfg.rcnn'
_HEURISTIC, _PAPER, _BEST = 'fast_rcnn_r18_voc', 'fast_rcnn_r18_ohem_voc_paper', 'fast_rcnn_r18_ohem_voc'
_ALL_BACKGROUND = {f'{_RCNN}.assigner.bg_lo': 0.0}
_SCREENED_ANYWHERE = {f'{_RCNN}.sampler.screen': dict(_delete_=True, rank=256)}
_VGG16 = {'train_cfg.max_iters': 2000}  # the start of the paper's schedule, so with no decay of the learning rate


@dataclass(frozen=True)
class Variant:
    """A config with changes, and how it is tested."""

    config: str
    options: dict = field(default_factory=dict)
    seeds: tuple[int, ...] = (0,)
    images: int | None = None  # test on the first N
    weights_of: str | None = None  # another variant, whose checkpoint is tested instead of training
    multi_scale: bool = False
    iterative: bool = False
    deleted_fraction: float = 0.0  # of the training boxes, to see whether the label error candidates find them
    is_default: bool = True  # whether it runs without --arms


VARIANTS = {
    'heuristic': Variant(_HEURISTIC, seeds=(0, 1)),
    'stock': Variant(_HEURISTIC, {**_ALL_BACKGROUND, f'{_RCNN}.sampler.type': 'OHEMSampler'}, seeds=(0, 1)),
    'ohem': Variant(_PAPER, seeds=(0, 1)),
    'best': Variant(_BEST, seeds=(0, 1)),
    'bg_lo_0': Variant(_HEURISTIC, _ALL_BACKGROUND),
    'all_rois': Variant(_HEURISTIC, {**_ALL_BACKGROUND, f'{_RCNN}.sampler.num': 1024}),
    'ohem_n1': Variant(_PAPER, {'train_dataloader.batch_size': 1, f'{_RCNN}.sampler.num': 128}),
    'ohem_no_nms': Variant(_PAPER, {f'{_RCNN}.sampler.iou_thr': None}),
    'ohem_label_nms': Variant(_PAPER, {f'{_RCNN}.sampler.class_agnostic': False}),
    'ohem_m': Variant(_PAPER, weights_of='ohem', multi_scale=True),
    'ohem_b': Variant(_PAPER, weights_of='ohem', iterative=True),
    'ohem_m_b': Variant(_PAPER, weights_of='ohem', multi_scale=True, iterative=True),
    'deleted_boxes': Variant(_BEST, deleted_fraction=0.1),
    'vgg16_screened': Variant('fast_rcnn_vgg16_ohem_voc', {**_VGG16, **_SCREENED_ANYWHERE}, images=1000),
    'vgg16_exact': Variant('fast_rcnn_vgg16_ohem_voc', {**_VGG16, f'{_RCNN}.sampler.screen': False}, images=1000),
    'vgg16_heuristic': Variant('fast_rcnn_vgg16_voc', is_default=False),
    'vgg16_ohem': Variant('fast_rcnn_vgg16_ohem_voc', is_default=False),
}
