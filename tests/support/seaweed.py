"""SeaweedFS's S3 on loopback, as the fixture `bucket`."""

import json
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from waiting import free_ports, until

KEY, SECRET = "dummy-key-id", "dummy-secret-of-the-tests"


def environment(endpoint):
    """All is spelled out, so that boto looks for no credentials or endpoint elsewhere."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Seaweed:
    def __init__(self, folder):
        import s3fs

        identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        options = {
            **{"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", **ports},
            **{"s3": "true", "s3.config": folder / "s3.json", "s3.port.iceberg": 0},
            **{"volume.max": 100, "master.volumeSizeLimitMB": 64, "master.raftHashicorp": "true"},
        }
        with (folder / "log").open("wb") as log:
            command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self._folder, self._ports = folder, ports
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.files = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=self.endpoint, use_listings_cache=False)

    def make_bucket(self):
        until(self._listens)
        self.files.mkdir("tests")
        self.files.pipe_file("tests/first", b"The first write makes the volumes.")

    def _listens(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports["s3.port"])) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()
        for port in self._ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    pytest.importorskip("s3fs", reason="the `s3` extra is not installed")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH (conda-forge has it as `seaweedfs`)")
    with pytest.MonkeyPatch.context() as patch:
        server = Seaweed(tmp_path_factory.mktemp("seaweed"))
        try:
            for name, value in environment(server.endpoint).items():
                patch.setenv(name, value)
            server.make_bucket()
            yield server
        finally:
            server.stop()


@pytest.fixture
def bucket(seaweed, home, monkeypatch):
    """DEMUR_HOME is an empty prefix in a bucket."""
    import s3fs

    s3fs.S3FileSystem.clear_instance_cache()
    for name, value in environment(seaweed.endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("DEMUR_HOME", url := f"s3://tests/{uuid.uuid4().hex}")
    return url
