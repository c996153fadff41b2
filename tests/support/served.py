"""A real `demur serve`, and a Prefect server's API as its UI uses it."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from waiting import free_ports, until

FINAL = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}


def settings(provider, nightly=None, names=("ours",)):
    """The text of a demur.toml with the provider's models and its `judge`. `nightly` is that table's lines."""
    tables = [f'[models.{name}]\nmodel = "openai/{name}"\nbase_url = "{provider.url}"\n' for name in (*names, "judge")]
    usual = f'[nightly]\nmodels = {json.dumps(names)}\njudges = ["judge"]\nprompts = "prompts.csv"\n'
    return "".join(tables) + ("" if nightly is None else f"{usual}{nightly}\n")


class Webhook:
    """It keeps what is posted, and answers with `statuses` and `texts` in turn, and then with an empty 200."""

    def __init__(self):
        self.posts, self.paths, self.statuses, self.texts = [], [], [], []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                hook.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                hook.paths.append(self.path)
                self.send_response(hook.statuses.pop(0) if hook.statuses else 200)
                self.end_headers()
                self.wfile.write(hook.texts.pop(0).encode() if hook.texts else b"")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.secret = "T0kenInThePath"
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/hooks/{self.secret}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Api:
    def __init__(self, origin, auth=None):
        self.origin = origin
        self.http = httpx.Client(
            base_url=f"{origin}/api", auth=auth and tuple(auth.split(":")), timeout=120, trust_env=False
        )

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.http.get(f"/deployments/name/{name}/{name}").raise_for_status().json()

    def trigger(self, name, **parameters):
        return self.post(f"/deployments/{self.deployment(name)['id']}/create_flow_run", parameters=parameters)["id"]

    def flow_run(self, run):
        return self.http.get(f"/flow_runs/{run}").raise_for_status().json()

    def flow_runs(self, name):
        return self.post("/flow_runs/filter", flows={"name": {"any_": [name]}}, sort="EXPECTED_START_TIME_ASC")

    def ended(self, run):
        """Wait for a run's final state."""
        return until(lambda: (state := self.flow_run(run)["state"])["type"] in FINAL and state)

    def set_state(self, run, type, name=None):
        self.post(f"/flow_runs/{run}/set_state", state={"type": type, "name": name})

    def artifacts(self, run, type="markdown"):
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}, "type": {"any_": [type]}})
        return [artifact["data"] for artifact in found]

    def logs(self, run):
        return [log["message"] for log in self.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})]

    def events(self, name):
        return self.post("/events/filter", filter={"event": {"name": [name]}})["events"]


class Serve(Api):
    """`demur serve` in a folder, with the DEMUR_HOME `home` there. It can be stopped and started again."""

    def __init__(self, folder, **environment):
        self.folder, self.port, self.process = folder, free_ports(1)[0], None
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
        self.environment = {**inherited, "DEMUR_HOME": str(folder / "home"), **environment}
        super().__init__(f"http://127.0.0.1:{self.port}", environment.get("PREFECT_SERVER_API_AUTH_STRING"))

    @property
    def output(self):
        return (self.folder / "serve.out").read_text()

    def start(self):
        with (self.folder / "serve.out").open("w") as out:
            command = [sys.executable, "-P", "-m", "demur", "serve", "--port", str(self.port)]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=out, stderr=out, start_new_session=True
            )
        until(lambda: self.origin in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    def stop(self, how=signal.SIGTERM):
        """Gives the exit status, once the server is gone too."""
        self.process.send_signal(how)
        status = self.process.wait(120)
        until(self._port_is_free)
        return status

    def _port_is_free(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    __enter__ = start

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()
