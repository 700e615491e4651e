"""The same as `mmdet-ohem test`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a checkout works uninstalled

from mmdet_ohem.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
