"""The library's own errors."""

import contextlib
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 20_000


class SipError(RuntimeError):
    """Base of every error that this library raises. The message names the component, cause and remedy.

    It is no `ValueError`, because Pyomo's writers swallow those while they evaluate fixed subtrees.
    """


class UnsupportedError(SipError):
    """Its text completes a sentence whose subject is the component at fault."""


class NotFiniteError(SipError):
    """A function has no finite value at `point`."""

    point: Any


@contextlib.contextmanager
def translating(what: str, component: Any) -> Iterator[None]:
    """Names the component in errors, but only then: that is slow."""
    try:
        yield
    except UnsupportedError as error:
        raise SipError(f"{what[0].upper()}{what[1:]} '{component.name}' {error}") from error.__cause__
    except RecursionError:
        raise SipError(
            f"An expression in {what} '{component.name}' is nested more than {MAX_DEPTH} deep. "
            "Write it as a sum."
        ) from None


def brief(expression: Any) -> str:
    text = str(expression)
    return text if len(text) <= 60 else text[:57] + "..."
