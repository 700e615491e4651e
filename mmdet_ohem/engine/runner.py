"""mmengine's runner, made safe for long runs."""

import copy
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process, master_only
from mmengine.hooks import CheckpointHook
from mmengine.registry import RUNNERS
from torch import nn

from ..compat.checkpoints import make_plain, read_checkpoint
from ..compat.configs import get_type_name
from ..compat.runner import is_resuming
from ..data.annotations.splits import pack_digests
from ..data.wrappers import collect_digests, compute_dataset_fingerprint, get_max_object_count
from ..evaluation.matching import Matches
from ..utils.errors import UserError
from ..utils.files import atomic_path
from . import data_checks
from .base_runner import BaseRunner
from .checkpoints import resuming
from .checkpoints.loading import get_dataset_meta, load_weights, resolve_checkpoint_path
from .operating_points import record_operating_points
from .run_directory import RunDirectory, find_latest_checkpoint, get_checkpoint_directory


def get_checkpoint_out_dir(cfg: Any) -> str | None:
    """Return the checkpoint hook's ``out_dir`` setting."""
    return ((cfg.get('default_hooks') or {}).get('checkpoint') or {}).get('out_dir')


@RUNNERS.register_module()  # mmengine's registry, which mmdet's scripts search before any scope is set
class OHEMRunner(BaseRunner):
    """Adds a run directory with one writer, atomic checkpoints, safe loading and exact resuming.

    Any config can have it through ``runner_type = 'OHEMRunner'``. Until its first step has succeeded, a run writes
    only its own log directory, which a failure removes. It then moves any earlier run aside and saves its config.

    Two config keys are consumed and not saved: ``resume_from``, a checkpoint to resume from that leaves ``load_from``
    its meaning of initial weights, and ``run_request``, which goes into ``run.json``.
    """

    def __init__(self, model: Any, work_dir: str, **kwargs: Any) -> None:
        cfg = kwargs.get('cfg') or Config()
        self.directory, self._request = RunDirectory(Path(work_dir).absolute()), cfg.pop('run_request', None)
        self._new_directories = list(
            takewhile(lambda p: not p.exists(), [self.directory.path, *self.directory.path.parents])
        )
        self._is_committed = self._is_training = False
        self._loaded_path: Path | None = None
        self._loaded_digests: str | None = None
        self._trained_digests, self._saved_iter = '', 0
        self.matches: Matches | None = None  # of the latest test or last validation, on rank 0
        self._resumed: dict | None = None
        self.resume_point: resuming.ResumePoint | None = None
        source, latest = cfg.pop('resume_from', None), find_latest_checkpoint(work_dir, get_checkpoint_out_dir(cfg))
        if source is None and kwargs.get('resume'):
            source, cfg['load_from'] = kwargs.get('load_from') or latest, None
        cfg['resume'] = False  # the saved config describes the run, not how this process joined it
        if source is not None:
            path = Path(resolve_checkpoint_path(str(source)))
            self.resume_point = resuming.find_resume_point(path, cfg, latest, self.directory.path)
            self._resumed = self.resume_point.read_checkpoint()
            loaders = [kwargs.get(f'{name}_dataloader') for name in ('train', 'val', 'test')]
            data_checks.adopt_checkpoint_data(loaders, get_dataset_meta(self._resumed))
            cfg['load_from'] = (self.resume_point.saved_cfg or cfg).get('load_from')
            # mmengine would restore the seed only after the order of the data is fixed.
            randomness = {**kwargs.get('randomness', {}), 'seed': self._resumed['meta'].get('seed')}
            kwargs.update(resume=True, load_from=str(path), randomness=randomness)
        with self._discard_failed_start():
            super().__init__(model, work_dir, **kwargs)

    @contextmanager
    def _discard_failed_start(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.directory.release()
            if self._is_committed and isinstance(error, FileNotFoundError) and not self.rank:
                self.directory.verify_writer()  # another run may have moved this one's log directory
            if not self._is_committed and is_main_process():
                if log_dir := self.get_created_log_dir():
                    shutil.rmtree(log_dir, ignore_errors=True)
                with suppress(OSError):
                    for directory in self._new_directories:
                        directory.rmdir()
            raise

    def dump_config(self) -> None:
        """Save nothing yet. Training saves its config after its first step, and the log directory has a copy."""

    def train(self) -> nn.Module:
        """Train, as the work directory's only writer."""
        self._is_training = True
        with self._discard_failed_start():
            errors: list[UserError | None] = [None]
            try:
                master_only(self.directory.acquire)()
            except UserError as error:
                errors = [error]
            broadcast_object_list(errors)
            if errors[0]:
                raise errors[0]
            model = super().train()
        self.directory.release()
        return model

    def test(self) -> dict:
        """Test, on the checkpoint's own division of the images."""
        self._is_training = False
        with self._discard_failed_start():
            if self.load_from and Path(path := resolve_checkpoint_path(self.load_from)).is_file():
                data_checks.adopt_checkpoint_data(
                    [self.test_loader_cfg], get_dataset_meta(read_checkpoint(path, lazily=True))
                )
            return super().test()

    def _prepare_evaluation(self, loop: Any, role: str, trained_digests: str | None, object_count: int) -> None:
        data_checks.check_evaluator(loop)
        dataset = loop.dataloader.dataset
        data_checks.report_trained_images(dataset, trained_digests, role)
        if 'model' in self.cfg and (test_cfg := getattr(self.detector, 'test_cfg', None)):
            data_checks.raise_detection_limit(test_cfg, max(object_count, get_max_object_count(dataset)))
            self.cfg.model.test_cfg = copy.deepcopy(test_cfg)
            for name, head in (('rcnn', 'roi_head'), ('rpn', 'rpn_head')):  # the heads hold copies
                if name in test_cfg and getattr(self.detector, head, None) is not None:
                    getattr(self.detector, head).test_cfg.update(test_cfg[name])

    def prepare_weight_init(self) -> bool:
        """Skip the ImageNet weights, and their download, when a checkpoint replaces them."""
        for module in (self.detector, getattr(self.detector, 'backbone', self.detector)) if self.load_from else ():
            if get_type_name(getattr(module, 'init_cfg', None)) == 'ImageNetWeights':
                module.init_cfg = None
        return self._resumed is None

    def _get_classes(self) -> Any:
        metainfo = getattr(self.train_dataloader.dataset, 'metainfo', None) if self._is_training else None
        return metainfo.get('classes') if isinstance(metainfo, dict) else None

    def load_or_resume(self) -> None:
        """Load the checkpoint that the config names, if any."""
        if self._is_training and self.resume_point and self._resumed:
            resuming.check_resumable(self.cfg, self.resume_point, self._resumed, self._get_classes())
            if (step := self._resumed['meta']['iter']) > self.max_iters and 'max_iters' in self.cfg.get(
                'train_cfg', {}
            ):
                raise UserError(
                    f'{self.resume_point.path} is at iteration {step}, past train_cfg.max_iters={self.max_iters}'
                )
            if not (resuming.has_stateful_scheduler(self.cfg) or isinstance(self.param_schedulers, dict)):
                resuming.apply_current_schedule(self._resumed, self.optim_wrapper, self.param_schedulers)
        elif is_resuming(self) and self.load_from is None:
            self.logger.warning(f'No checkpoint in {self.work_dir} to resume from: starting at step 0.')
        if self.load_from is not None:
            super().load_or_resume()

    def load_checkpoint(self, filename: str, map_location: Any = 'cpu', strict: bool = False, **kwargs: Any) -> dict:
        """Load weights. For resuming and testing they must all be there; for fine-tuning, not."""
        if '://' in filename and not filename.startswith(('http://', 'https://')):
            return super().load_checkpoint(filename, map_location, strict, **kwargs)
        self._loaded_path = Path(resolve_checkpoint_path(filename)).absolute()
        checkpoint, self._resumed = self._resumed or read_checkpoint(self._loaded_path), None
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        is_fine_tuning = self._is_training and not is_resuming(self)
        load_weights(self.detector, checkpoint, filename, strict or not is_fine_tuning, self._get_classes())
        self._loaded_digests = checkpoint.get('meta', {}).get('trained_digests')
        self.mark_loaded()
        self.logger.info(f'Loaded {filename}')
        return checkpoint

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        """Call the hooks, and do the runner's own part of each stage."""
        if fn_name == 'before_train':
            dataset = self.train_dataloader.dataset
            self._trained_digests = pack_digests(collect_digests(dataset), self._loaded_digests or '')
            if self.val_loop is not None:
                self._prepare_evaluation(
                    self.val_loop, 'validation', self._trained_digests or None, get_max_object_count(dataset)
                )
        elif fn_name == 'before_test':
            self._prepare_evaluation(self.test_loop, 'test', self._loaded_digests, 0)
            record_operating_points(self, self.test_loop, self._loaded_path, self._loaded_digests)
        elif fn_name == 'before_val' and self._is_training and self.iter >= self.max_iters:
            last = find_latest_checkpoint(self.work_dir, get_checkpoint_out_dir(self.cfg))
            record_operating_points(
                self, self.val_loop, last if self._saved_iter == self.iter else None, self._trained_digests
            )
        elif fn_name in ('after_train_iter', 'after_train_epoch', 'after_train') and not self._is_committed:
            self._is_committed = True
            self._commit_start()
        super().call_hook(fn_name, **kwargs)
        if fn_name == 'before_save_checkpoint':
            self._saved_iter = kwargs['checkpoint']['meta']['iter']
            self._annotate_checkpoint(kwargs['checkpoint'])

    def _annotate_checkpoint(self, checkpoint: dict) -> None:
        checkpoint['meta']['accumulation_count'] = resuming.get_accumulation_count(self.cfg)
        if self._trained_digests:
            checkpoint['meta']['trained_digests'] = self._trained_digests
        make_plain(checkpoint)

    @master_only
    def _commit_start(self) -> None:
        """Take over the work directory: move any other run aside, and save the config."""
        point, directory = self.resume_point, self.directory
        if point is None or point.is_fork:
            first_checkpoint = point and point.read_checkpoint()
            checkpoint_directory = get_checkpoint_directory(directory.path, get_checkpoint_out_dir(self.cfg))
            for path in dict.fromkeys([directory.path, checkpoint_directory]):
                if archive := RunDirectory(path).archive(self.timestamp):
                    self.logger.info(f'The earlier run in {path} is now in {archive}')
                    loaded = self._loaded_path
                    if point is None and loaded and loaded.parent == path and (archive / loaded.name).exists():
                        self.cfg.load_from = str(archive / loaded.name)
            if first_checkpoint:
                self._save_first_checkpoint(first_checkpoint, checkpoint_directory)
        stem = Path(self.cfg.filename).stem if self.cfg.filename else self.timestamp
        val_fingerprint = compute_dataset_fingerprint(self.val_dataloader.dataset) if self.val_loop else None
        directory.save_config(f'{stem}.py', self.cfg.pretty_text, self._request, val_fingerprint)

    def _save_first_checkpoint(self, checkpoint: dict, directory: Path) -> None:
        """Give a forked run the checkpoint that it started from, so that it can be resumed at once."""
        for hook in self.hooks:
            if isinstance(hook, CheckpointHook):
                step = checkpoint['meta']['epoch' if hook.by_epoch else 'iter']
                self._annotate_checkpoint(checkpoint)
                with atomic_path(directory / hook.filename_tmpl.format(step)) as temporary_path:
                    torch.save(checkpoint, temporary_path)

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Save under a temporary name, and rename once the file is whole."""
        if self._is_committed:
            self.directory.verify_writer()
        if '://' in out_dir:  # object stores write atomically themselves
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
            return
        for stale_temporary_file in Path(out_dir).glob('.*.pth.partial'):
            stale_temporary_file.unlink()
        try:
            with atomic_path(Path(out_dir, filename)) as partial:
                super().save_checkpoint(out_dir, partial.name, *args, **kwargs)
        except OSError as error:
            raise UserError(
                f'cannot save {Path(out_dir, filename)}: {error.strerror or error}. Earlier checkpoints are intact; '
                'make room on the disk and run again with --resume'
            ) from None
