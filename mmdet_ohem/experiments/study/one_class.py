"""One-class tasks from VOC07: a detector trained on a class's images is fine-tuned with the other images as background."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...apis.comparison import ComparisonResult, compare
from ...apis.config import load_config
from ...apis.data_config import use_data
from ...apis.resumable_run import ResumableRun
from ...data.annotations.discovery import Layout
from ...data.annotations.export import build_coco
from ...data.annotations.reader import read_annotations
from ...utils.errors import UserError
from ...utils.files import write_text

CONFIG = 'faster_rcnn_r18_fpn_small'
_STEPS, _LEARNING_RATE, _TEST_BACKGROUND_COUNT = 350, 2e-4, 300


def write_task(voc: Path, class_name: str, directory: Path, test_background_count: int) -> None:
    """Write ``data/`` with the images that show the class, and ``background/`` with links to those that do not."""
    layout = Layout(voc)
    for name, split, limit in (('train', 'trainval', None), ('test', 'test', test_background_count)):
        data = read_annotations(layout, layout.find_split(f'VOC2007/{split}', split) or split, [class_name])
        data.report.raise_errors()
        if not (positives := [record for record in data.records if len(record.get_objects()[1])]):
            raise UserError(f'the split {split} of {voc} has no object of the class {class_name!r}')
        coco = build_coco(replace(data, records=positives), positives, {r.path: str(r.path) for r in positives})
        write_text(directory / f'data/{name}.json', json.dumps(coco))
        (directory / 'background' / name).mkdir(parents=True, exist_ok=True)
        for record in [record for record in data.records if not record.boxes][:limit]:
            if not (link := directory / 'background' / name / record.path.name).is_symlink():
                link.symlink_to(record.path)


def run_task(
    class_name: str, work_dir: Path, data: Path | None, seeds: int, steps: int | None, images: int | None,
    cfg_options: dict | None, device: str | None, log: Callable[[str], None],
) -> ComparisonResult:  # fmt: skip
    """Train the starting checkpoint once, and compare the three samplers from it."""
    directory = work_dir.absolute() / class_name
    write_task(data or Path('data/VOCdevkit'), class_name, directory, images or _TEST_BACKGROUND_COUNT)
    cfg = load_config(CONFIG, {'randomness.seed': 0, **(cfg_options or {})})
    use_data(cfg, directory / 'data')
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    start = ResumableRun(directory / 'start', cfg, device)
    start.claim_directory()
    start.train()
    return compare(
        CONFIG, work_dir=directory, data=directory / 'data', background=directory / 'background', load_from=start.directory,
        steps=steps or _STEPS, seeds=seeds, upstream_ohem=True, device=device, log=log,
        cfg_options={'optim_wrapper.optimizer.lr': _LEARNING_RATE, **(cfg_options or {})},
    )  # fmt: skip
