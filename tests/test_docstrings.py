"""Everything public documents each of its arguments and its result."""

import inspect
import re

import pytest

import nnboost

CONSTRUCTORS = {"__init__", "__new__"}
NO_RESULT = {"None", "NoReturn", "Never"}


def section(text, *titles):
    """The indented lines under the Google-style headings with these titles."""
    return "".join(re.findall(rf"^(?:{'|'.join(titles)}):\n((?: .*\n|\n)+)", text + "\n", re.M))


def gaps_of_function(label, function, text):
    if not text.strip():
        yield f"{label}: no docstring"
        return
    signature = inspect.signature(function)
    result = inspect.formatannotation(signature.return_annotation).strip("'")
    described = re.findall(r"^ {4}\**(\w+)(?: \(.*\))?: *\n? *\S", section(text, "Args"), re.M)
    for name in signature.parameters:
        if name not in {"self", "cls", *described}:
            yield f"{label}: {name}"
    has_result = result not in NO_RESULT and function.__name__ not in CONSTRUCTORS
    if has_result and not section(text, "Returns", "Yields").strip():
        yield f"{label}: its result"


def is_ours(member):
    module = getattr(member, "__module__", None) or ""
    return inspect.isroutine(member) and module.startswith("nnboost.")


def gaps(label, thing):
    if not inspect.isclass(thing):
        yield from gaps_of_function(label, thing, inspect.getdoc(thing) or "")
        return
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text:
        yield f"{label}: no docstring"
    for name, member in inspect.getmembers(thing):
        if name in CONSTRUCTORS and is_ours(member):
            own = inspect.cleandoc(member.__doc__ or "")
            yield from gaps_of_function(label, member, f"{text}\n{own}")
        elif name.startswith("_"):
            continue
        elif is_ours(member):
            yield from gaps(f"{label}.{name}", member)
        elif isinstance(member, property) and is_ours(member.fget) and not inspect.getdoc(member):
            yield f"{label}.{name}: no docstring"


@pytest.mark.parametrize("name", nnboost.__all__)
def test_a_public_name_is_fully_documented(name):
    found = list(gaps(name, getattr(nnboost, name)))
    assert not found, "\n".join(found)


def test_gaps_are_found():
    def scale(values, factor, **options) -> list:
        """Multiply by a factor.

        Args:
            values: What to multiply by the
                factor: any number.
            **options: Others.
        """

    assert list(gaps("scale", scale)) == ["scale: factor", "scale: its result"]
