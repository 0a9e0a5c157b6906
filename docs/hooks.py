"""The pages that mkdocs makes as it builds: the README as front page, and the API reference."""

import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import nnboost
from nnboost.callback import CallbackEnv

README = Path(__file__).parents[1] / "README.md"
PUBLIC = {name: getattr(nnboost, name) for name in nnboost.__all__} | {"CallbackEnv": CallbackEnv}


def on_config(config):
    pages = [{name: f"reference/{name}.md"} for name in sorted(PUBLIC, key=str.lower)]
    pages.append({"mlflow": "reference/mlflow.md"})
    config.nav[-1]["Reference"] += pages


def on_files(files, config):
    pages = {f"reference/{name}.md": reference_page(name) for name in PUBLIC}
    pages["reference/mlflow.md"] = "::: nnboost.mlflow\n"
    pages["index.md"] = README.read_text("utf-8").replace("](docs/", "](")
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def reference_page(name):
    thing = PUBLIC[name]
    if thing.__name__ != name and thing.__name__ in PUBLIC:
        return f"# {name}\n\nAnother name for [`{thing.__name__}`]({thing.__name__}.md).\n"
    return f"::: {thing.__module__}.{name}\n"


class DoctestSections(griffe.Extension):
    """griffe shows doctests as code only under the plural heading."""

    def on_instance(self, *, obj, **kwargs):
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


class RuntimeSignatures(griffe.Extension):
    """The estimators' methods get their parameters and docstrings on import, not in the source."""

    def on_class_members(self, *, cls, **kwargs):
        if not cls.path.startswith(("nnboost.sklearn.", "nnboost.dask._estimators.")):
            return
        for name, method in vars(griffe.dynamic_import(cls.path)).items():
            if name in cls.members and inspect.isfunction(method):
                cls.set_member(name, described(name, method, cls.members[name]))


def described(name, method, source):
    signature = inspect.signature(method)
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            annotation=short_annotation(each.annotation),
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in signature.parameters.values()
    ]
    return griffe.Function(
        name,
        lineno=source.lineno,
        docstring=method.__doc__ and griffe.Docstring(method.__doc__, parser="google"),
        parameters=griffe.Parameters(*parameters),
        returns=short_annotation(signature.return_annotation),
    )


def short_annotation(annotation):
    if annotation is inspect.Parameter.empty:
        return None
    return re.sub(r"(\w+\.)+(?=\w)|'", "", inspect.formatannotation(annotation))
