"""Pipeline steps for proposals."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ..proposals import selective_search
from .geometry import project_boxes


@TRANSFORMS.register_module()
class EnsureProposals(BaseTransform):
    """Runs selective search on an image that came without proposals, as in inference. Goes right after loading."""

    def __init__(self, num_proposals: int = 2000) -> None:
        self.num_proposals = num_proposals

    def transform(self, results: dict) -> dict:
        """Add ``proposals`` if they are missing."""
        if results.get('proposals') is None:
            results['proposals'] = selective_search(results['img'])[: self.num_proposals]
        return results


@TRANSFORMS.register_module()
class ProjectProposals(BaseTransform):
    """Moves proposals as the image was moved, by the matrix that mmdet's transforms keep. Goes before packing."""

    def transform(self, results: dict) -> dict:
        """Map ``proposals`` into the transformed image, and drop those that fall outside."""
        boxes = np.asarray(results['proposals'], np.float32)
        if (matrix := results.get('homography_matrix')) is not None:
            boxes = project_boxes(boxes, matrix)
        boxes = boxes.clip(0, tuple(results['img_shape'][1::-1]) * 2).astype(np.float32)
        results['proposals'] = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
        results['proposals_scores'] = np.ones(len(results['proposals']), np.float32)  # packing wants them; none is read
        return results
