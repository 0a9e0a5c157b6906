"""Decorators by which a method takes its signature and docstring from the one that it overrides.

LightGBM gives each estimator's `fit` its own subset of the arguments, so plain inheritance would
not do. `help`, `inspect.signature` and scikit-learn's metadata routing see the whole method.
"""

import inspect
import re
from collections.abc import Callable, Collection
from functools import wraps
from inspect import Parameter
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def like(
    base: Method, without: Collection[str] = (), in_kwargs: Collection[str] = ()
) -> Callable[[Callable[..., Any]], Method]:
    """Give a method `(self, **arguments)` the parameters and documentation of `base`.

    The method receives what the caller gave, by name. Its own keyword-only parameters are added.

    Args:
        base: The method to follow.
        without: The parameters of `base` that are refused.
        in_kwargs: Those that are taken through `**kwargs` only.
    """

    def decorate(method: Callable[..., Any]) -> Method:
        inherited, own = inspect.signature(base), inspect.signature(method)
        kept = [p for p in inherited.parameters.values() if p.name not in (*without, *in_kwargs)]
        kept += [p for p in own.parameters.values() if p.kind is p.KEYWORD_ONLY]
        if in_kwargs:
            kept.append(Parameter("kwargs", Parameter.VAR_KEYWORD, annotation=Any))
        kept.sort(key=lambda p: p.kind)
        signature = own.replace(parameters=kept)

        @wraps(method)
        def by_name(*args: Any, **kwargs: Any) -> Any:
            try:
                arguments = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                raise TypeError(f"{method.__qualname__}() {error}") from None
            instance, others = arguments.pop("self"), arguments.pop("kwargs", {})
            return method(instance, **arguments, **others)

        vars(by_name)["__signature__"] = signature
        return cast(Method, documented_like(base)(by_name))

    return decorate


def documented_like(base: Callable[..., Any]) -> Callable[[Method], Method]:
    """Fill in the `Args` entries and the `Returns` section that a method's docstring lacks."""

    def decorate(method: Method) -> Method:
        if method.__doc__:  # `python -OO` removes docstrings
            summary, own, returns = _sections(method)
            _, inherited, inherited_returns = _sections(base)
            entries, (_, *names) = inherited | own, inspect.signature(method).parameters
            args = "\n".join(["Args:", *(entries[name] for name in names)])
            sections = summary, args, returns or inherited_returns
            method.__doc__ = "\n\n".join(filter(None, sections))
        return method

    return decorate


def _sections(method: Callable[..., Any]) -> tuple[str, dict[str, str], str]:
    """A docstring's summary, its `Args` entries by name, and its `Returns` section."""
    text, title, returns = inspect.cleandoc(method.__doc__ or "").partition("\n\nReturns:")
    summary, _, args = text.partition("\n\nArgs:")
    entries = re.finditer(r"^ {4}\**(\w+):.*(?:\n {8}.*)*", args, re.MULTILINE)
    return summary, {entry[1]: entry[0] for entry in entries}, (title + returns).lstrip()
