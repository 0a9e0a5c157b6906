"""The code in the README and the tutorial runs as it is written. mkdocs checks the links."""

import json
import re
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread

import pytest

ROOT = Path(__file__).parent.parent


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
