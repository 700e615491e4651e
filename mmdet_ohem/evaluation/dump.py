"""mmdet's pickle of predictions, written as an output."""

import pickle
from pathlib import Path

from mmdet.evaluation import DumpDetResults
from mmengine.logging import print_log

from ..utils.outputs import write_output


class DumpPredictions(DumpDetResults):
    """mmdet's ``DumpDetResults``, which would overwrite any file."""

    def compute_metrics(self, results: list) -> dict:
        """Write the file."""
        write_output(Path(self.out_file_path), pickle.dumps(results, protocol=4))
        print_log(f'Predictions: {self.out_file_path}', logger='current')
        return {}
