"""The exception types that callers can handle: invalid input, and a fault of the back end."""


class InputError(ValueError):
    """Invalid input. The message is one line that names the cause and, if possible, the remedy."""


class BackendError(RuntimeError):
    """An inference engine failed to build, load or run, or computed incorrect values."""


def summarise_error(error: BaseException) -> str:
    """Return the first line of the error's message, or its type's name if it has no message."""
    return escape_undecodable(next(iter(str(error).strip().splitlines()), type(error).__name__))


def escape_undecodable(text: str) -> str:
    """Replace the bytes of a file name that are not UTF-8 with escapes, as in `caf\\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
