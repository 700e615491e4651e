"""How well ``audit`` finds simulated label errors in VOC07, beside cleanlab's ObjectLab."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from ...analysis.label_errors import KINDS
from ...analysis.roi_pass import PassResult
from ...apis.auditing import audit
from ...apis.config import load_config, set_num_classes
from ...apis.resumable_run import ResumableRun
from ...apis.schedule import set_steps
from ...data.annotations.discovery import Layout
from ...data.annotations.export import build_coco
from ...data.annotations.reader import read_annotations
from ...data.annotations.records import Record
from ...proposals import ensure_store
from ...utils.errors import UserError
from ...utils.files import write_text
from .corruption import Ranking, Region, corrupt_labels
from .settings import StudySettings

CONFIG = 'fast_rcnn_r18_ohem_voc'
_PEER_KINDS, _MIN_SCORE = KINDS[:3], 0.01


def _score_ranking(ranking: Ranking, kinds: tuple[str, ...]) -> dict:
    scores = {'all': ranking.evaluate(kinds), 'three kinds': ranking.evaluate(_PEER_KINDS)}
    return scores | {kind: ranking.evaluate([kind], top=25) for kind in kinds}


def _score_objectlab(python: str, directory: Path, images: list[dict], class_count: int, errors: list[Region]) -> dict:
    """Return its best result in each row over all settings. They are chosen on these very errors, which favors it."""
    paths = directory / 'objectlab_input.json', directory / 'objectlab_output.json'
    write_text(paths[0], json.dumps(dict(images=images, class_count=class_count)))
    done = subprocess.run(
        [python, Path(__file__).with_name('objectlab_script.py'), *paths], capture_output=True, text=True
    )
    if done.returncode:
        raise UserError(f'{python} cannot run ObjectLab, which needs cleanlab: {done.stderr.strip().splitlines()[-1:]}')
    results = []
    for by_kind in json.loads(paths[1].read_bytes()).values():
        rankings = [
            [
                Ranking.from_regions([Region(images[i]['path'], kind, *rest) for i, *rest in rows], errors)
                for rows in by_threshold.values()
            ]
            for kind, by_threshold in by_kind.items()
        ]
        for parts in product(*rankings):
            columns = (np.concatenate([getattr(part, key) for part in parts]) for key in ('scores', 'kinds', 'matches'))
            results.append(_score_ranking(Ranking(*columns, parts[0].error_kinds), _PEER_KINDS))  # type: ignore[call-arg]
    return {
        row: {key: max(result[row][key] for result in results) for key in scores}
        for row, scores in results[0].items()
        if row != 'all'
    }


@dataclass
class AuditStudy(StudySettings):
    """Corrupts a split, trains on clean and on corrupted labels, and audits with each model."""

    objectlab_python: str | None = None

    def _write_labels(self, split: str, is_corrupted: bool) -> tuple[Path, Path, list[str], list[Region]]:
        """Write a split as COCO. Returns its path, its proposal store, its classes and its errors."""
        layout = Layout(self.data or 'data/VOCdevkit')
        data, errors = (
            read_annotations(layout, layout.find_split(f'VOC2007/{split}', split) or split),
            list[Region](),
        )
        data.report.raise_errors()
        if is_corrupted:
            data, errors = corrupt_labels(replace(data, records=data.records[: self.images]))
        store = ensure_store({record.digest: record.path for record in data.records}, data.root)
        path = (
            self.work_dir.absolute() / 'audit/labels' / (f'{self._get_label()}.json' if is_corrupted else 'clean.json')
        )
        write_text(path, json.dumps(build_coco(data, data.records, {r.path: str(r.path) for r in data.records})))
        return path, store.path, data.classes, errors

    def _get_label(self) -> str:
        return f'corrupted_{"val" if self.val else "test"}' + (f'_{self.images}_images' if self.images else '')

    def _train(self, name: str, labels: Path, store: Path, classes: list[str]) -> ResumableRun:
        cfg = load_config(CONFIG, {'randomness.seed': 0, **(self.cfg_options or {})})
        for loader in (cfg.train_dataloader, cfg.test_dataloader):
            loader.dataset.update(
                data_root=str(labels), split=None, proposal_store=str(store), metainfo=dict(classes=classes)
            )
        cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
        set_num_classes(cfg, len(classes))
        if self.steps:
            set_steps(cfg, self.steps)
        run = ResumableRun(
            self.work_dir / 'audit' / (name + f'_{self.steps}_steps' * bool(self.steps)), cfg, self.device
        )
        run.claim_directory()
        run.train()
        return run

    def _audit(self, run: ResumableRun, labels: Path, store: Path, errors: list[Region]) -> dict:
        images, out = [], run.directory / f'audit_{self._get_label()}'

        def keep_detections(record: Record, result: PassResult) -> None:
            scores = result.scores
            detections = np.column_stack([scores.boxes, scores.scores, scores.labels]).round(5).tolist()
            images.append(
                dict(
                    path=str(record.path),
                    gt_boxes=scores.gt_boxes.tolist(),
                    gt_labels=scores.gt_labels.tolist(),
                    detections=detections,
                )
            )

        result = audit(
            run.cfg,
            run.directory,
            data=labels,
            out=out,
            min_score=_MIN_SCORE,
            proposals=store,
            device=self.device,
            on_image=keep_detections,
        )
        reported = [Region(str(record.path), e.kind, e.box, e.score) for record, e in result.rank_errors()]
        scores = {'audit': _score_ranking(Ranking.from_regions(reported, errors), KINDS)}
        if self.objectlab_python:
            scores['ObjectLab'] = _score_objectlab(self.objectlab_python, out, images, len(result.data.classes), errors)
        return scores

    def run(self) -> Iterator[dict]:
        """Yield a row for each model, method and group of kinds. Trained models are kept."""
        *corrupted, errors = self._write_labels('val' if self.val else 'test', True)
        for model, source in (('clean', self._write_labels('train', False)[:3]), (self._get_label(), corrupted)):
            run = self._train(model, *source)  # type: ignore[arg-type]
            for method, rows in self._audit(run, corrupted[0], corrupted[1], errors).items():  # type: ignore[arg-type]
                yield from (dict(trained_on=model, method=method, errors=row, **scores) for row, scores in rows.items())
