import ast
import inspect
import re

from helpers import ROOT
from mmengine.config import Config
from mmengine.dataset import BaseDataset
from mmengine.hooks import CheckpointHook
from mmengine.registry import Registry
from mmengine.runner import IterBasedTrainLoop, Runner, checkpoint


def test_private_mmengine_names_appear_only_in_compat():
    classes = Config, BaseDataset, CheckpointHook, Registry, Runner, IterBasedTrainLoop
    source = ''.join(inspect.getsource(inspect.getmodule(item)) for item in (*classes, checkpoint))
    private_names = set(re.findall(r'(?:self\.|def )(_[a-z]\w+)', source))
    assert {'_resume', '_metainfo', '_load_checkpoint_to_model'} <= private_names
    uses = [
        (path.name, name)
        for path in (ROOT / 'mmdet_ohem').rglob('*.py')
        if path.parent.name != 'compat'
        for node in ast.walk(ast.parse(path.read_text()))
        for name in (getattr(node, field, None) for field in ('attr', 'name'))
        if name in private_names
    ]
    assert uses == []
