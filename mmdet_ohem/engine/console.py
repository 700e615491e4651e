"""Keeps mmengine's set-up details out of the console. The log file has all of them."""

import logging
import re

_DETAILS = re.compile(
    r'\s*-{20}|Config:|Hooks will be executed|paramwise_options|Distributed training is not used|Exp name:'
    r'|"(FileClient|HardDiskBackend)"|\S+ is skipped since its requires_grad=False|Advance dataloader'
    r'|The dataset metainfo from the resumed checkpoint|`resume_param_scheduler` is True|The prefix is not set'
)


def hide_details_from_console(logger: logging.Logger) -> None:
    """Add the filter to the handlers of ``logger`` that write to no file."""
    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(lambda record: not _DETAILS.match(record.getMessage()))
