"""Testing, on preloaded batches."""

from functools import partial

import torch
from mmdet.registry import METRICS

from .measure import add_speedups, count_syncs, interleave, summarize_times
from .peers import build_upstream_model
from .workload import Workload


def time_testing(work: Workload, image_count: int, round_count: int) -> list[dict]:
    """Time each model on the same images after a warm-up on all of them, and score its detections.

    The upstream model takes one image per batch, as in mmdet's configs, because its results depend on the padding.
    """
    dataset = work.build_dataset('test_dataloader', image_count)
    items = [dataset[index] for index in range(len(dataset))]
    model = work.build_model().eval()
    upstream = build_upstream_model(model, work.cfg.model, 'RandomSampler').eval(), work.preload_batches(items, 1)
    variants = {'stock': upstream, 'stock-bf16': upstream} if work.bf16 else {'stock': upstream}
    variants['ours'] = model, work.preload_batches(items, work.cfg.test_dataloader.batch_size)
    metric = METRICS.build(dict(type='VOCAP'))
    metric.dataset_meta = dataset.metainfo

    @torch.no_grad()
    def run_batches(name: str, batch_limit: int | None = None) -> list:
        detector, batches = variants[name]
        with torch.autocast(work.device.type, torch.bfloat16, enabled=name.endswith('bf16')):
            return [sample for batch in batches[:batch_limit] for sample in detector.test_step(batch)]

    columns = {}
    for name in variants:
        metric.results = []
        metric.process(None, [sample.to_dict() for sample in run_batches(name)])
        columns[name] = {f'{key} per batch': value for key, value in count_syncs(partial(run_batches, name, 1)).items()}
        columns[name] |= {'mAP %': 100.0 * metric.compute_metrics(metric.results).get('mAP', 0)}  # type: ignore[dict-item]
    times = interleave({name: partial(run_batches, name) for name in variants}, round_count)
    rows = [{'testing': name, **summarize_times(times[name], len(items)), **columns[name]} for name in variants]
    return add_speedups(rows, 'stock', 'stock-bf16')
