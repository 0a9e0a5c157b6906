"""A headless Chromium, driven over WebDriver's HTTP protocol on loopback."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager

import pytest

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


class Browser:
    def __init__(self, url):
        self.url = url

    def send(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(request, timeout=120) as response:
            return json.load(response)["value"]

    def devtools(self, command, **params):
        return self.send("/goog/cdp/execute", {"cmd": command, "params": params})

    def open(self, path, width=1200, height=900, scheme="light"):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.devtools("Emulation.setEmulatedMedia", features=[preference])
        self.send("/url", {"url": path.absolute().as_uri()})

    def evaluate(self, expression):
        return self.send("/execute/sync", {"script": f"return {expression}", "args": []})

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(e => e.innerText.trim())"
        )

    def click(self, selector):
        [element] = self.send("/element", {"using": "css selector", "value": selector}).values()
        self.send(f"/element/{element}/click", {})

    def errors(self):
        return [
            line for line in self.send("/se/log", {"type": "browser"}) if line["level"] == "SEVERE"
        ]


@contextmanager
def chromium():
    binary = shutil.which("chromium") or shutil.which("google-chrome")
    if not (binary and shutil.which("chromedriver")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs chromium and chromedriver on PATH: see `make browser`")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver,
    ):
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            browser = Browser(f"http://127.0.0.1:{next(filter(None, started))[1]}/session")
            flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root]
            wanted = {
                "goog:chromeOptions": {"binary": binary, "args": flags},
                "goog:loggingPrefs": {"browser": "ALL"},
            }
            browser.url += (
                "/" + browser.send("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]
            )
            try:
                yield browser
            finally:
                browser.send("", method="DELETE")
        finally:
            driver.terminate()
