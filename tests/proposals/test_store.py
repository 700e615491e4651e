import pickle
import struct
from contextlib import nullcontext

import numpy as np
import pytest
from helpers import write_image, write_voc

from mmdet_ohem.apis.proposals import generate
from mmdet_ohem.proposals import ProposalStore, selective_search
from mmdet_ohem.proposals import generate as generating
from mmdet_ohem.proposals.store import open_for_writing
from mmdet_ohem.utils.errors import UserError
from mmdet_ohem.utils.images import read_image


def item(number):
    return f'{number:032x}', np.full((number % 5, 4), number, np.float32)


def test_format_1_opens(tmp_path):
    (tmp_path / 'store.json').write_text('{"format": 1, "method": "imported"}')
    (tmp_path / 'boxes.bin').write_bytes(struct.pack('<8f', *range(8)))
    (tmp_path / 'index.bin').write_bytes(b'a' * 32 + struct.pack('<QQ', 1, 1))
    with open_for_writing(tmp_path, 'imported') as writer:
        writer.extend([item(4)])
    assert np.array_equal(ProposalStore(tmp_path)[item(4)[0]], item(4)[1])
    assert ProposalStore(tmp_path)['a' * 32].tolist() == [[4, 5, 6, 7]]
    (tmp_path / 'store.json').write_text('{"format": 3, "method": "imported"}')
    with pytest.raises(UserError, match='format 3'):
        ProposalStore(tmp_path)


def test_an_interrupted_write_is_continued(tmp_path):
    def interrupted():
        yield from map(item, range(100))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_for_writing(tmp_path, 'imported') as writer:
        writer.extend(interrupted())
    for path in tmp_path.glob('*.bin'):
        with path.open('ab') as file:
            file.write(b'torn' * 5)
    assert len(ProposalStore(tmp_path)) == 64
    with open_for_writing(tmp_path, 'imported') as writer:
        writer.extend(map(item, range(64, 100)))
    store = pickle.loads(pickle.dumps(ProposalStore(tmp_path)))
    assert all(np.array_equal(store[digest], boxes) for digest, boxes in map(item, range(100)))
    assert item(100)[0] not in store


def test_interleaved_writers_need_no_lock(tmp_path, monkeypatch):
    monkeypatch.setattr('mmdet_ohem.proposals.store.FileLock', nullcontext)
    with open_for_writing(tmp_path, 'imported') as first, open_for_writing(tmp_path, 'imported') as second:

        def interleave():
            yield from map(item, range(70))
            second.extend(map(item, range(128, 256)))
            yield from map(item, range(70, 128))

        first.extend(interleave())
    store = ProposalStore(tmp_path)
    assert all(np.array_equal(store[digest], boxes) for digest, boxes in map(item, range(256)))


def test_a_format_1_store_that_had_two_writers_is_rejected(tmp_path):
    (tmp_path / 'store.json').write_text('{"format": 1, "method": "imported"}')
    (tmp_path / 'boxes.bin').write_bytes(struct.pack('<8f', *range(8)))
    (tmp_path / 'index.bin').write_bytes(b''.join(digit * 32 + struct.pack('<QQ', 0, 1) for digit in (b'a', b'b')))
    with pytest.raises(UserError, match='two simultaneous writers'):
        ProposalStore(tmp_path)


def test_a_copy_truncated_is_rejected(tmp_path):
    with open_for_writing(tmp_path, 'imported') as writer:
        writer.extend([item(4)])
    next(tmp_path.glob('boxes*.bin')).write_bytes(b'')
    with pytest.raises(UserError, match='truncated'):
        ProposalStore(tmp_path)


def test_only_new_and_changed_images_are_searched(tmp_path, monkeypatch):
    searched = []
    monkeypatch.setattr(generating, 'selective_search', lambda image: searched.append(1) or selective_search(image))
    for name in 'abc':
        write_voc(tmp_path / f'{name}.png')
    generate(tmp_path)
    (tmp_path / 'a.xml').unlink()
    write_voc(tmp_path / 'd.png')
    write_image(tmp_path / 'other.png').replace(tmp_path / 'b.png')
    data, store = generate(tmp_path)
    assert len(searched) == 5
    assert all(np.array_equal(store[r.digest], selective_search(read_image(r.path))) for r in data.records)


def test_read_only_data_gets_a_store_in_the_cache(tmp_path):
    write_voc(tmp_path / 'a.png')
    tmp_path.chmod(0o555)
    _, store = generate(tmp_path)
    tmp_path.chmod(0o755)
    assert tmp_path not in store.path.parents
    assert sorted(path.name for path in tmp_path.iterdir()) == ['a.png', 'a.xml']
