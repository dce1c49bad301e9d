"""The channel's page, in Firefox."""

import os
import shlex
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from tf_factory.system import storage, tools

from tests.support import clients
from tests.support.factory import factory, records
from tests.support.services import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    # conda-forge's Firefox takes GTK and ALSA from the machine, which may have neither.
    prefix = tools.prefix(["firefox", "geckodriver", "fonts-conda-forge", "gtk3", "alsa-lib"])
    options = webdriver.FirefoxOptions()
    options.binary_location = str(prefix / "bin" / "FirefoxApp" / "firefox")
    options.add_argument("--headless")
    # Everything but loopback goes to a proxy that is not there.
    for name, value in {"type": 1, "http": "127.0.0.1", "http_port": 1, "ssl": "127.0.0.1", "ssl_port": 1}.items():
        options.set_preference(f"network.proxy.{name}", value)
    environment = os.environ | {"HOME": str(tmp_path_factory.mktemp("home")), "LD_LIBRARY_PATH": str(prefix / "lib")}
    service = webdriver.FirefoxService(str(prefix / "bin" / "geckodriver"), env=environment)
    with webdriver.Firefox(options, service) as driver:
        yield driver


def shown(browser):
    return [row for row in browser.find_elements(By.CSS_SELECTOR, "tbody tr") if row.is_displayed()]


def test_the_command_that_is_copied_installs_that_row(browser, channel, channels, tmp_path):
    with serving(channel) as url:
        browser.get(url)
        assert len(shown(browser)) == 6
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
        for axis, value in (("cuda", "12.5"), ("python", "3.11")):
            Select(browser.find_element(By.NAME, axis)).select_by_visible_text(value)
        (row,) = shown(browser)
        assert row.text.split()[:5] == ["2.22.1", "12.5", "9", "3.11", "linux-64"]
        row.find_element(By.TAG_NAME, "button").click()
        field = browser.execute_script("return document.body.appendChild(document.createElement('textarea'))")
        field.send_keys(Keys.CONTROL, "v")
        words = shlex.split(field.get_property("value"))
        assert words[:7] == ["conda", "install", "--override-channels", "-c", url, "-c", "conda-forge"]
        chosen = clients.solve("conda", tmp_path, [url, channels[1]], words[7:])
    assert chosen["tensorflow-base"].startswith("2.22.1 cuda12_cudnn9_py311")


def test_from_a_file_text_stays_text_and_what_is_withdrawn_is_gone(browser, channel, tmp_path):
    folder = shutil.copytree(channel, tmp_path / "it's $(here)")
    text = "</code></script><img src=x onerror='document.title=1'> {{ 7 * 7 }} \"$(id)\""
    stored = records(folder)
    cell = stored["cells"]["tf2.22.1-linux-64-py312-cpu"]
    cell["install_pins"] = [text]
    cell["verification"]["checks"].append({"consumer": "c", "status": "skipped", "text": text})
    storage.write_json(folder / "tf-factory.json", stored)
    factory("channel", "withdraw", "tf1.13.1-*", "--channel", folder)
    browser.get((folder / "index.html").as_uri())
    assert len(shown(browser)) == 4
    assert not browser.find_elements(By.TAG_NAME, "img")
    row = browser.find_element(By.ID, cell["id"])
    row.find_element(By.TAG_NAME, "summary").click()
    assert f"Skipped: c: {text}" in row.text
    words = shlex.split(row.find_element(By.TAG_NAME, "code").text)
    assert (words[4], words[-1]) == (folder.as_uri(), text)
