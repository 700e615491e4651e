import numpy as np

from mmdet_ohem.utils.drawing import BoxStyle, draw_boxes


def test_captions_in_any_script_differ():
    names = 'béton', 'bêton', 'кирпич', 'плитка', '砖', '瓦', '\U000f0001', '\U000f0002'
    image = np.zeros((96, 160, 3), np.uint8)
    assert len({draw_boxes(image, [BoxStyle([5, 5, 150, 90], name, 'blue')], 160).tobytes() for name in names}) == len(
        names
    )
