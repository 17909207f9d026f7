"""The error that the commands show as one message, with no traceback."""


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and, where it can, the fix."""
