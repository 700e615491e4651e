"""``python -m mmdet_ohem`` is ``mmdet-ohem``."""

from .cli import main

raise SystemExit(main())
