"""The library's own errors."""


class SipError(RuntimeError):
    """Base of every error that this library raises. The message names the component, cause and remedy.

    It is no `ValueError`, because Pyomo's writers swallow those while they evaluate fixed subtrees.
    """
