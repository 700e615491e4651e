"""Finding a checkpoint, and copying its weights into a model."""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.runner import load_state_dict

from ...data.annotations.file_index import normalize_name
from ...utils.errors import UserError
from ...utils.files import get_cache_directory
from ..run_directory import find_latest_checkpoint

_ROWS_PER_CLASS = {'fc_cls': 1, 'fc_reg': 4, 'conv_logits': 1}


def resolve_checkpoint_path(name: str) -> str:
    """Return the file that ``name`` stands for: itself, a run's last checkpoint, or a URL's copy in the cache."""
    if not name.startswith(('http://', 'https://')):
        if not os.path.isdir(name):
            return name
        if last := find_latest_checkpoint(name):
            return str(last)
        raise UserError(f"no checkpoints in {name}; give a run's directory or a .pth file")
    path = get_cache_directory('checkpoints') / f'{hashlib.sha256(name.encode()).hexdigest()[:16]}.pth'
    if not path.exists():
        torch.hub.download_url_to_file(name, str(path))
    return str(path)


def get_dataset_meta(checkpoint: dict) -> dict:
    """Return what a checkpoint records of its training data, or {}. Of concatenated datasets, the first counts."""
    meta = checkpoint.get('meta', {}).get('dataset_meta') or {}
    return meta[0] if isinstance(meta, list) else meta


def match_class_rows(model: Any, state: dict, saved_classes: Sequence[str], classes: Sequence[str]) -> None:
    """Rearrange the rows of the output layers in ``state`` for ``classes``. New classes keep the model's own rows."""
    saved_labels = {normalize_name(name): label for label, name in enumerate(saved_classes)}
    labels = [saved_labels.get(normalize_name(name)) for name in classes]
    if labels == list(range(len(saved_classes))):
        return
    for key, parameter in model.named_parameters():
        *head_path, layer_name, _ = key.split('.')
        if head_path[:1] != ['roi_head'] or layer_name not in _ROWS_PER_CLASS or key not in state:
            continue
        head = model.get_submodule('.'.join(head_path))
        is_agnostic = getattr(head, 'reg_class_agnostic' if layer_name == 'fc_reg' else 'class_agnostic', False)
        saved, row_count = state[key], _ROWS_PER_CLASS[layer_name]
        trailing_count = len(parameter) - row_count * len(classes)  # the background's rows
        expected_shape = row_count * len(saved_classes) + trailing_count, *parameter.shape[1:]
        if is_agnostic or getattr(head, 'num_classes', None) != len(classes) or saved.shape != expected_shape:
            continue
        rows = parameter.detach().cpu().split([row_count] * len(classes) + [trailing_count])
        saved_rows = saved.split([row_count] * len(saved_classes) + [trailing_count])
        matched = (own if label is None else saved_rows[label] for own, label in zip(rows, labels, strict=False))
        state[key] = torch.cat([*matched, saved_rows[-1]])
    new = [name for name, label in zip(classes, labels, strict=True) if label is None]
    dropped = [name for label, name in enumerate(saved_classes) if label not in labels]
    print_log(
        f'Matched {len(classes) - len(new)} classes of the checkpoint by name. New: {", ".join(new) or "none"}. '
        f'Dropped: {", ".join(dropped) or "none"}.',
        logger='current',
    )


def load_weights(
    model: Any, checkpoint: dict, name: object, complete: bool, classes: Sequence[str] | None = None
) -> None:
    """Copy a checkpoint's weights, with the class rows matched by name to ``classes``.

    The backbone must be the same network. With ``complete``, every other weight must be there too.
    """
    saved_state = checkpoint.get('state_dict', checkpoint)
    state = OrderedDict((key.removeprefix('module.'), value) for key, value in saved_state.items())
    vars(state).update(getattr(saved_state, '__dict__', {}))  # the layers' version numbers, which loading consults
    if classes and (saved_classes := get_dataset_meta(checkpoint).get('classes')):
        match_class_rows(model, state, saved_classes, classes)
    parameters, problems = dict(model.named_parameters()), []
    needs_backbone = not getattr(
        getattr(model, 'backbone', None), 'init_cfg', None
    )  # it has no other source of weights
    for key, parameter in parameters.items():
        in_backbone = key.startswith('backbone.')
        if key not in state:
            problems += [f'{key} is missing'] * (complete or (in_backbone and needs_backbone))
        elif state[key].shape != parameter.shape and (complete or in_backbone):
            problems.append(f'{key} has shape {tuple(state[key].shape)}, not {tuple(parameter.shape)}')
    unused_keys = state.keys() - model.state_dict().keys()
    problems += [
        f'the model has no {key}'
        for key in sorted(unused_keys)
        if key.startswith('backbone.') and key.endswith('.weight')
    ]
    if problems:
        raise UserError(f'{name} does not fit this config: {problems[0]}. Use the config saved beside it')
    load_state_dict(model, state)
