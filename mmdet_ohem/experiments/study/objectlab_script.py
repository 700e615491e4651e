"""Runs cleanlab's ObjectLab in another interpreter: ``python objectlab_script.py INPUT.json OUTPUT.json``.

The output has, by alpha, kind and probability threshold, the rows [image index, box, 1 - quality].
"""

import json
import sys
from pathlib import Path

import numpy as np

_ALPHAS, _THRESHOLDS = (0.9, 1.0), (0.1, 0.3, 0.5, 0.7, 0.9, 0.95)


def main(input_path: str, output_path: str) -> None:
    """Score the boxes under each setting."""
    from cleanlab.object_detection import rank

    data = json.loads(Path(input_path).read_bytes())
    labels = [
        dict(bboxes=np.reshape(i['gt_boxes'], (-1, 4)), labels=np.array(i['gt_labels'], int)) for i in data['images']
    ]
    predictions = []
    for image in data['images']:
        rows, by_class = np.reshape(image['detections'], (-1, 6)), np.empty(data['class_count'], object)
        for label in range(data['class_count']):
            by_class[label] = rows[rows[:, 5] == label, :5]
        predictions.append(by_class)
    functions = dict(
        missing=(rank.compute_overlooked_box_scores, 'high_probability_threshold', 'pred_bboxes'),
        wrong_class=(rank.compute_swap_box_scores, 'high_probability_threshold', 'lab_bboxes'),
        bad_location=(rank.compute_badloc_box_scores, 'low_probability_threshold', 'lab_bboxes'),
    )
    output: dict = {}
    for alpha in _ALPHAS:
        inputs = rank._get_valid_inputs_for_compute_scores(alpha, labels, predictions)
        for kind, (function, option, key) in functions.items():
            for threshold in _THRESHOLDS:
                qualities = function(alpha=alpha, auxiliary_inputs=inputs, **{option: threshold})
                output.setdefault(alpha, {}).setdefault(kind, {})[threshold] = [
                    (index, box.tolist(), 1 - quality)
                    for index, own in enumerate(qualities)
                    for box, quality in zip(inputs[index][key], own.tolist(), strict=True)
                    if quality < 1
                ]
    Path(output_path).write_text(json.dumps(output))


if __name__ == '__main__':
    main(*sys.argv[1:])
