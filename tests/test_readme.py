"""The README and the tutorial run as written, and every name in the manual exists."""

import ast
import inspect
import json
import re
import socket
from contextlib import closing
from functools import reduce
from http.client import HTTPConnection
from pathlib import Path
from textwrap import dedent
from threading import Thread

import pytest

import nnboost

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_readmes_code_trains_a_good_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(python_blocks((ROOT / "README.md").read_text("utf-8"))), names)
    loaded = names["nnboost"].Booster(model_file="model.nnb")
    assert ((loaded.predict(names["X_test"]) > 0.5) == names["y_test"]).mean() > 0.93


def post(server, body):
    with closing(HTTPConnection(*server.server_address, timeout=60)) as connection:
        connection.request("POST", "/", body)
        response = connection.getresponse()
        return response.status, json.load(response)


def test_the_tutorial_goes_from_a_csv_file_to_a_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getfqdn", str)  # or http.server may ask a name server
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    *training, serving = python_blocks(page)
    trained, served = {}, {"__name__": "serve"}
    exec("\n".join(training), trained)
    assert trained["error"] < 32  # the noise alone gives 24

    assert '("127.0.0.1", 8000)' in serving
    exec(serving.replace("8000", "0"), served)
    with served["server"] as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            good = post(server, re.search(r"curl .* -d '(.*)'", page)[1])
            no_area = post(server, '[{"town": "Bern"}]')
            no_json = post(server, "town=Bern")
        finally:
            server.shutdown()
    assert (good[0], no_area[0], no_json[0]) == (200, 400, 400)
    in_bern, unknown = good[1]["prices"]
    assert in_bern == pytest.approx(9 * 100, rel=0.1)
    assert 6 * 40 < unknown < 9 * 200
    assert "area" in no_area[1]["error"]


def has(owner, name):
    """Whether it has this member or, if a class, sets it on its objects."""
    sources = (inspect.getsource(each) for each in getattr(owner, "__mro__", [object])[:-1])
    return hasattr(owner, name) or any(re.search(rf"\bself\.{name}\b", each) for each in sources)


def mistakes_in(page):
    """The names on a page that nnboost lacks, and the calls in its examples that do not fit."""
    owners = {"nnboost": nnboost, "Booster": nnboost.Booster, "Dataset": nnboost.Dataset}
    owners["booster"] = nnboost.Booster
    code = "\n".join(re.findall(r"```python\n.*?```|`[^`\n]+`", page, re.DOTALL))
    for first, path in re.findall(rf"(?<![\w./])({'|'.join(owners)})((?:\.[A-Za-z]\w*)+)", code):
        *parents, last = path.split(".")[1:]
        if not has(reduce(getattr, parents, owners[first]), last):
            yield first + path
    for node in ast.walk(ast.parse("\n".join(map(dedent, python_blocks(page))))):
        if not isinstance(node, ast.Call):
            continue
        first, *path = ast.unparse(node.func).split(".")
        if first in owners and all(map(str.isidentifier, path)):
            itself = [None] * (first == "booster")
            try:
                signature = inspect.signature(reduce(getattr, path, owners[first]))
                signature.bind_partial(
                    *itself, *node.args, **{k.arg: k for k in node.keywords if k.arg}
                )
            except (AttributeError, TypeError):
                yield ast.unparse(node)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_page_shows_only_names_and_arguments_that_exist(path):
    assert list(mistakes_in(path.read_text("utf-8"))) == []


def test_a_pages_mistakes_are_found():
    page = "`Booster.best_score`, `Booster.worst`\n```python\nbooster.save_model('m', n=1)\n```"
    assert list(mistakes_in(page)) == ["Booster.worst", "booster.save_model('m', n=1)"]
