"""A run's directory: which files belong to the run, who may write them, and moving an earlier run aside."""

import hashlib
import json
import re
import uuid
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ..utils.errors import UserError
from ..utils.files import write_text
from ..utils.outputs import OutputDirectory
from .checkpoints.thresholds import SUFFIX as OPERATING_POINTS_SUFFIX

FORMAT = 1
STATE_NAME, POINTER_NAME, LOCK_NAME = 'run.json', 'last_checkpoint', '.run.lock'
MINING_LOG_NAME = 'mining.json'
LOCK_TIMEOUT = 8  # seconds; the loader workers of a killed run hold its lock for up to five
_STAGING_NAME = '.archiving'
_CHECKPOINT = re.compile(r'(?:iter|epoch)_(\d+)\.pth')
_BEST_CHECKPOINT = re.compile(r'best_.*(?:iter|epoch)_\d+\.pth')
_TIMESTAMP = re.compile(r'\d{8}_\d{6}')


def find_checkpoints(work_dir: str | Path) -> dict[Path, int]:
    """Return a run's periodic checkpoints with their steps or epochs, earliest first."""
    matches = {path: _CHECKPOINT.fullmatch(path.name) for path in Path(work_dir).glob('*.pth')}
    return {path: step for step, path in sorted((int(match[1]), path) for path, match in matches.items() if match)}


def _read_pointer(work_dir: str | Path) -> str:
    pointer = Path(work_dir, POINTER_NAME)
    return Path(pointer.read_text().strip()).name if pointer.is_file() else ''


def find_latest_checkpoint(work_dir: str | Path, out_dir: str | None = None) -> Path | None:
    """Find the checkpoint that a run saved last, even if the run has moved or a kill emptied ``last_checkpoint``.

    The result is always in ``work_dir`` or, given the checkpoint hook's ``out_dir``, where that hook saves.
    """
    if Path(work_dir, _STAGING_NAME).exists():  # what is left here belongs to a run that was being archived
        return None
    directory = get_checkpoint_directory(work_dir, out_dir)
    candidates = [directory / _read_pointer(work_dir), *reversed(find_checkpoints(directory))]
    return next((path for path in candidates if path.is_file()), None)


def get_checkpoint_directory(work_dir: str | Path, out_dir: str | None) -> Path:
    """Return where mmengine's checkpoint hook saves."""
    return Path(work_dir) if out_dir in (None, str(work_dir)) else Path(str(out_dir), Path(work_dir).absolute().name)


def compute_text_digest(text: str) -> str:
    """Identify a config's text."""
    return hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:16]


def _is_log_directory(path: Path) -> bool:
    return bool(_TIMESTAMP.fullmatch(path.name)) and (path / f'{path.name}.log').is_file()


def is_saved_config(path: Path) -> bool:
    """Return whether a file has the two keys that a runner adds to the config that it saves."""
    text = path.read_text(encoding='utf-8', errors='replace') if path.suffix == '.py' and path.is_file() else ''
    return all(re.search(f'^{key} = ', text, re.MULTILINE) for key in ('launcher', 'work_dir'))


class RunDirectory:
    """The files of one training run. A user's own files may be in the same directory, and are never touched."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.writer_id = uuid.uuid4().hex
        self._lock = FileLock(self.path / LOCK_NAME, thread_local=False)

    def read_state(self) -> dict:
        """Return the content of ``run.json``, or {} if no runner wrote one."""
        try:
            state = json.loads((self.path / STATE_NAME).read_bytes())
        except (OSError, ValueError):
            return {}
        if not isinstance(state, dict) or 'writer_id' not in state:
            return {}
        if state['format'] != FORMAT:
            raise UserError(
                f'{self.path / STATE_NAME} has format {state["format"]}, and this release reads format {FORMAT}'
            )
        return state

    def find_saved_configs(self) -> list[Path]:
        """Return the configs that a runner saved here, the current one first."""
        if state := self.read_state():
            return [path for path in [self.path / state['config']] if path.is_file()]
        if not any((self.path / name).exists() for name in (POINTER_NAME, MINING_LOG_NAME)):
            paths = []  # with no other trace of a run, only an exact copy in a log directory proves the origin
        else:
            paths = [path for path in self.path.glob('*.py') if is_saved_config(path)]
        logged = {path.read_bytes() for path in self.path.glob('*_*/vis_data/config.py')}
        exact = [path for path in self.path.glob('*.py') if path.is_file() and path.read_bytes() in logged]
        return sorted(exact or paths, key=lambda path: -path.stat().st_mtime)

    def list_run_files(self) -> list[Path]:
        """Return the files and directories that belong to the run here. ``run.json`` comes last."""
        if not self.path.is_dir():
            return []
        outputs, names = OutputDirectory(self.path), {POINTER_NAME, MINING_LOG_NAME, _read_pointer(self.path)}

        def belongs_to_run(path: Path) -> bool:
            if path.name in ('test', 'mean_loss') and path.is_dir():
                children = list(path.iterdir())
                return bool(children) and all(_is_log_directory(child) or is_saved_config(child) for child in children)
            if path.name in ('report.html', 'report_suspects.csv'):
                return outputs.is_output(path.name)
            name = path.name.replace(OPERATING_POINTS_SUFFIX, '.pth')
            is_checkpoint = _CHECKPOINT.fullmatch(name) or _BEST_CHECKPOINT.fullmatch(name)
            return bool(is_checkpoint) or path.name in names or _is_log_directory(path)

        state = [self.path / STATE_NAME] if self.read_state() else []
        return [*self.find_saved_configs(), *filter(belongs_to_run, sorted(self.path.iterdir())), *state]

    def acquire(self) -> None:
        """Become the directory's only writer."""
        if (self.path / STATE_NAME).exists() and not self.read_state():
            raise UserError(f'{self.path / STATE_NAME} was not written by a run; move it, or pass another --work-dir')
        try:
            self._lock.acquire(timeout=LOCK_TIMEOUT)
        except Timeout:
            raise UserError(f'another run is training in {self.path}; stop it, or pass another --work-dir') from None

    def release(self) -> None:
        """Give up the lock, and remove its file."""
        if self._lock.is_locked:
            self._lock.release()
            (self.path / LOCK_NAME).unlink(missing_ok=True)

    def verify_writer(self) -> None:
        """Raise if another run has started here, which a file system with node-local locks allows."""
        if self.read_state().get('writer_id') != self.writer_id:
            raise UserError(f'another run has started in {self.path}, so this one stops without writing there')

    def archive(self, excluded_name: str = '') -> Path | None:
        """Move the run's files, except ``excluded_name``, into a new subdirectory. Returns it, or None if there are none.

        They gather under a temporary name, so the next call completes a move that a kill interrupted.
        """
        paths = [path for path in self.list_run_files() if path.name != excluded_name]
        staging = self.path / _STAGING_NAME
        if not paths and not staging.exists():
            return None
        staging.mkdir(exist_ok=True)
        for path in paths:
            path.rename(staging / path.name)
        names = (self.path / f'earlier_run_{index}' for index in count(1))
        return staging.rename(next(path for path in names if not path.exists()))

    def save_config(self, name: str, text: str, request: dict | None, val_fingerprint: str | None = None) -> None:
        """Save the config in force and ``run.json``. If ``name`` is a user's file, the config gets another name."""
        path = next(iter(self.find_saved_configs()), self.path / name) if self.read_state() else self.path / name
        while path.exists() and path not in self.find_saved_configs():
            path = path.with_name(f'{path.stem}_resolved.py')
        state = dict(format=FORMAT, writer_id=self.writer_id, config=path.name, config_digest=compute_text_digest(text))
        if request is None and (saved := self.read_state()).get('config_digest') == state['config_digest']:
            request = saved['request']  # upstream's script resumed the run from its saved config
        write_text(
            self.path / STATE_NAME, json.dumps(state | dict(val_fingerprint=val_fingerprint, request=request), indent=1)
        )
        write_text(path, text)
