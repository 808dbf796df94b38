"""Putting the place into an error."""

from collections.abc import Iterator
from contextlib import contextmanager

from taut.errors import LimitError, ModelError, TautError

# What code that expects a valid node raises when it is given another.
_SYMPTOMS = (ArithmeticError, AssertionError, AttributeError, LookupError, SyntaxError, TypeError, ValueError)


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Errors raised inside are `TautError`s whose message starts with `place`."""
    try:
        yield
    except TautError as error:
        error.args = (f"{place}: {error}",)
        raise
    except RecursionError:
        raise LimitError(f"{place}: it is nested too deeply for Python's recursion limit") from None
    except MemoryError:
        raise LimitError(f"{place}: there is not enough memory for it") from None
    except _SYMPTOMS as error:
        raise ModelError(
            f"{place}: it is not valid ({type(error).__name__}: {error}). "
            "If its own runtime accepts this model, please report it."
        ) from error
