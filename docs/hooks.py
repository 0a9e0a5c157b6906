"""The pages that mkdocs makes as it builds: the README as front page, and the API reference."""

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
