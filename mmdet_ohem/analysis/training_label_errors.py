"""The label error candidates of the mining log, from the RoIs mined in the second half of training."""

from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..utils.boxes import compute_overlaps
from ..utils.tables import format_csv
from .label_errors import ImageScores, find_label_errors

if TYPE_CHECKING:
    from .mining_summary import ImageSummary

MAX_CANDIDATE_IMAGES = 2000
_CANDIDATES_PER_IMAGE = 3
_MIN_SCORE = 0.5


@dataclass
class LabelErrorCandidate:
    """One region, in the original image's pixels."""

    image: str
    box: list[float]
    labelled: str  # '' for background
    predicted: str
    score: float
    visits: int  # how many times in a row the image was drawn and the region was still "wrong"
    step: int


def _is_same_object(entry: dict, other: dict) -> bool:
    boxes = np.array([entry['box'], other['box']])
    return entry['guess'] == other['guess'] and bool((compute_overlaps(boxes, boxes)[1][[0, 1], [1, 0]] > 0.5).any())


def _convert_summary(summary: 'ImageSummary') -> ImageScores:
    """Treat the mined RoIs as detections. A labelled box that was not mined counts as classified correctly."""
    class_count = summary.probabilities.shape[1]
    iou = compute_overlaps(summary.gt_boxes, summary.boxes)[0]
    was_mined = (iou > 0.999).any(1, keepdims=True)
    probabilities = np.where(
        was_mined, summary.probabilities[iou.argmax(1)], summary.gt_labels[:, None] == np.arange(class_count)
    )
    scores = summary.probabilities.max(1)
    order = np.argsort(-scores, kind='stable')
    detections = summary.boxes[order], scores[order], summary.probabilities.argmax(1)[order]
    no_regions = np.zeros((0, 4))  # the sampler has already left out the RoIs on them
    return ImageScores(
        summary.gt_boxes, summary.gt_labels, no_regions, probabilities, summary.gt_boxes, probabilities, *detections
    )


def update_candidates(candidates: dict, summary: 'ImageSummary', step: int) -> None:
    """Replace an image's entry in the log by the missing and wrong labels that its latest visit suggests."""
    previous, entries = candidates.pop(summary.path, []), list[dict]()
    if summary.probabilities.max() < _MIN_SCORE:
        return
    errors = find_label_errors(_convert_summary(summary), _MIN_SCORE, ('missing', 'wrong_class'))
    for error in sorted(errors, key=lambda error: -error.score)[:_CANDIDATES_PER_IMAGE]:
        label = summary.probabilities.shape[1] if error.label is None else error.label
        entry: dict = dict(box=np.round(error.box, 1).tolist(), label=label, guess=error.predicted_label)
        visits = max((old['visits'] for old in previous if _is_same_object(entry, old)), default=0)
        entries.append(entry | dict(score=round(error.score, 4), visits=visits + 1, step=step))
    if entries:
        entries[0]['objects'] = summary.describe_objects()
        candidates[summary.path] = entries


def trim_candidates(candidates: dict) -> dict:
    """Keep the ``MAX_CANDIDATE_IMAGES`` images with the highest scores."""
    return dict(sorted(candidates.items(), key=lambda item: -item[1][0]['score'])[:MAX_CANDIDATE_IMAGES])


def rank_candidates(log: dict) -> list[LabelErrorCandidate]:
    """Return a run's candidates, the most persistent and then the most confident first."""
    names = [*log['classes'], '']
    candidates = [
        LabelErrorCandidate(image, s['box'], names[s['label']], names[s['guess']], s['score'], s['visits'], s['step'])
        for image, entries in log['suspects'].items()
        for s in entries
    ]
    return sorted(candidates, key=lambda candidate: (-min(candidate.visits, 3), -candidate.score))


def format_candidates_csv(logs: dict[str, dict]) -> str:
    """Return all runs' candidates as CSV."""
    header = 'run', 'image', 'x1', 'y1', 'x2', 'y2', 'labelled', 'predicted', 'score', 'visits', 'step'
    return format_csv(
        header, ((run, c.image, *c.box, *astuple(c)[2:]) for run, log in logs.items() for c in rank_candidates(log))
    )
