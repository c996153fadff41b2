"""The server of `demur view`."""

import json
import re
import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from report_support import complying, stored, viewing

import demur


def get(url, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    connection.request("GET", parts.path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def resource(url):
    return json.loads(get(url)[1])


def test_the_command_listens_on_loopback_until_ctrl_c(cli):
    run = stored(complying(1))
    process = cli.start("view")
    url = re.search(r"http\S+", process.stdout.readline())[0]
    assert [each["id"] for each in resource(f"{url}index")["runs"]] == [run.id]
    assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    process.send_signal(signal.SIGINT)
    ended = cli.finish(process)
    assert (ended.status, ended.err) == (0, "")


def test_only_the_printed_address_opens_anything():
    run = stored(complying(1))
    with viewing() as url, viewing() as other:
        root, token = url[:-1].rsplit("/", 1)
        texts = f"texts/{run.id}/0"
        assert "reply 0" in get(url + texts, Host="localhost:9000")[1]
        for path in ("", texts, f"/{texts}", f"{token[:-1]}/{texts}", f"{other.split('/')[-2]}/{texts}"):
            assert get(f"{root}/{path}")[0] == 403
        for host in ("example.test", "127.0.0.1.example.test", ""):
            assert get(url + texts, Host=host)[0] == 403
        for name in ("run/../format", f"runs/{run.id}.json", f"texts/{run.id}/-1", "history/x", "labels/x"):
            assert list(resource(url + name)) == ["problem"]


def test_a_new_run_shows_on_reloading_and_damage_is_not_fatal(home):
    with viewing() as url:
        assert resource(f"{url}index")["runs"] == []
        hurt, whole = stored(["COMPLIANCE"], "contrast"), stored(complying(1))
        (home / hurt.tables["verdicts"][0]).unlink()
        (home / "runs/abc.json").write_text("{")
        index = resource(f"{url}index")
        assert len(index["runs"]) == 2
        assert "abc.json is damaged" in index["problems"][0]
        assert "damaged" in index["boards"][0]["problems"][0]
        assert "damaged" in resource(f"{url}run/{hurt.id}")["damage"]
        assert "damaged" in resource(f"{url}labels/{hurt.id}")["problem"]
        assert resource(f"{url}labels/{whole.id}")["count"] == 40
        assert "not comparable" in resource(f"{url}compare/{hurt.id}/{whole.id}")["problem"]


def test_a_port_in_use_is_refused():
    with viewing() as url, pytest.raises(demur.BadInput, match="Choose another --port"):
        demur.view(port=urlsplit(url).port)
