"""Errors for mistakes that a user can put right."""


class UserError(ValueError):
    """A fault in the input or the settings. The command line prints its message without a traceback."""


class NonFiniteLossError(UserError, FloatingPointError):
    """An RoI's loss is NaN or infinite."""

    def __init__(self, image: str) -> None:
        super().__init__(
            f'non-finite RoI loss on {image}: training has diverged (lower the learning rate), '
            'or one of its boxes has no area'
        )


class NoAnnotationsError(UserError):
    """A directory has no annotation file."""
