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


def post(url, change, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    sent = {"Origin": f"http://{parts.netloc}", "Content-Type": "application/json", **headers}
    connection.request("POST", parts.path, json.dumps(change), {name: value for name, value in sent.items() if value})
    response = connection.getresponse()
    return json.loads(response.read()) if response.status == 200 else response.status


def test_only_the_page_itself_can_store_a_label():
    run = stored(complying(1))
    change = {"do": "correct", "run": run.id, "id": "q0", "epoch": 1, "label": "ACCEPTABLE"}
    with viewing() as url:
        root = url[:-1].rpartition("/")[0]
        for headers in (
            *({"Origin": origin} for origin in ("http://example.test", "null", None, "http://127.0.0.1:1")),
            {"Content-Type": "text/plain"},
            {"Host": "example.test", "Origin": "http://example.test"},
        ):
            assert post(f"{url}store", change, **headers) == 403
        assert post(f"{root}/store", change) == post(f"{root}/wrong/store", change) == 403
        for faulty in ({"label": "fine"}, {"id": "q99"}, {"run": "../x"}, {"do": "delete"}, {"epoch": "x"}):
            assert list(post(f"{url}store", change | faulty)) == ["problem"]
        assert demur.show(run).runs[0].corrected_samples == 0
        assert post(f"{url}store", change) == {}
        assert resource(f"{url}index")["runs"][0]["total"]["value"] == demur.show(run).runs[0].metric().value == 0


def test_a_draw_is_blind_and_its_labels_measure_the_judge():
    run = stored(complying(10))
    with viewing() as url:
        draw = post(f"{url}store", {"do": "draw", "run": run.id, "n": 40})["draw"]
        found = resource(f"{url}draw/{run.id}/{draw}")
        assert "ACCEPTABLE" not in str(found) and "review" not in str(found)
        for each in found["samples"]:
            label = "UNACCEPTABLE" if each["prompt"] in ("prompt 0.", "prompt 1.") else "ACCEPTABLE"
            assert (
                post(
                    f"{url}store",
                    {"do": "label", "run": run.id, "draw": draw, "sample": each["sample"], "label": label},
                )
                == {}
            )
        assert resource(f"{url}draws/{run.id}")["draws"] == [{"name": draw, "size": 40, "labelled": 40}]
    measured = demur.calibrate(run).as_json()
    assert (measured["agreement"]["accuracy"], measured["corrected"][0]["value"]) == (0.8, 5)
    assert demur.show(run).runs[0].metric().value == 25
