"""The flags of ``mmdet-ohem study`` that every study takes."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class StudySettings:
    """What all runs of a study have in common."""

    work_dir: Path
    data: Path | None = None
    val: bool = False
    steps: int | None = None
    images: int | None = None
    cfg_options: dict | None = None
    device: str | None = None
