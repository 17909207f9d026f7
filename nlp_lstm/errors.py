"""The error that the commands show as one message, with no traceback."""


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and, where it can, the fix."""


def missing_extra(purpose: str, module: str | None, extra: str) -> UserError:
    return UserError(
        f"{purpose} needs {module}, from the {extra} extra: pip install 'nlp-lstm[{extra}]', "
        f"or in a checkout pip install -e '.[{extra}]'."
    )
