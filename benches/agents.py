"""Piton and Nomad behind one interface. Piton is driven by its CLI, and Nomad by its HTTP API."""

import json
import os
import subprocess
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from system import wait

CHECKOUT = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve() / "release"
PITON = RELEASE / "piton"
METRICS = "127.0.0.1:9464"


class Agent(ABC):
    name: str
    process: "subprocess.Popen[bytes]"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data_dir = folder / "data"
        folder.mkdir(mode=0o755)

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def file(self, text: str) -> str:
        path = self.folder / "file.hcl"
        path.write_text(text)
        return str(path)

    def running(self, job: str) -> int:
        """How many of the job's allocations the agent says are running: none, if it is down."""
        try:
            return sum(alloc["ClientStatus"] == "running" for alloc in self.allocs(job))
        except (OSError, subprocess.CalledProcessError):
            return 0

    def plugin_is_usable(self, plugin_id: str) -> bool:
        try:
            plugin = self.plugin(plugin_id)
        except (OSError, subprocess.CalledProcessError):
            return False
        return bool(plugin["NodesHealthy"] and plugin["ControllersHealthy"])

    @abstractmethod
    def command(self) -> list[str]: ...

    @abstractmethod
    def is_ready(self) -> bool: ...

    @abstractmethod
    def prepare(self, job: str) -> Callable[[], object]:
        """Does what is not timed, and returns the submission."""

    @abstractmethod
    def stop(self, job: str) -> None:
        """Stops a job, and waits until its tasks and claims are gone."""

    @abstractmethod
    def allocs(self, job: str) -> Any: ...

    @abstractmethod
    def plugin(self, plugin_id: str) -> Any: ...

    @abstractmethod
    def create_volume(self, text: str) -> None: ...

    @abstractmethod
    def put_variable(self, path: str, value: str) -> None:
        """Stores a variable with the one item `value`."""


class Piton(Agent):
    name = "Piton"

    def cli(self, *args: str) -> bytes:
        env = {"PITON_ADDR": f"unix://{self.data_dir}/piton.sock"}
        return subprocess.run([PITON, *args], env=env, check=True, capture_output=True).stdout

    def command(self) -> list[str]:
        config = self.folder / "agent.hcl"
        allowed = "tasks {\nallow_privileged = true\nallow_host_binds = true\n}\n"
        config.write_text(f'metrics_address = "{METRICS}"\n{allowed}')
        return [str(PITON), "agent", "--config", str(config), "--data-dir", str(self.data_dir)]

    def is_ready(self) -> bool:
        try:
            return bool(self.cli("hook", "list"))
        except subprocess.CalledProcessError:
            return False

    def prepare(self, job: str) -> Callable[[], object]:
        path = self.file(job)
        return lambda: self.cli("job", "run", "--detach", path)

    def stop(self, job: str) -> None:
        self.cli("job", "stop", job)
        self.cli("system", "gc")

    def allocs(self, job: str) -> Any:
        return json.loads(self.cli("job", "status", "--json", job))["Allocations"]

    def plugin(self, plugin_id: str) -> Any:
        return json.loads(self.cli("plugin", "status", "--json", plugin_id))

    def create_volume(self, text: str) -> None:
        self.cli("volume", "create", self.file(text))

    def put_variable(self, path: str, value: str) -> None:
        self.cli("var", "put", "--force", path, f"value={value}")

    def is_deployed(self, job: str) -> bool:
        latest = json.loads(self.cli("job", "deployments", "--latest", "--json", job))
        return bool(latest["Status"] == "successful")

    def commits(self) -> int:
        with urllib.request.urlopen(f"http://{METRICS}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return next(
            int(line.split()[1]) for line in lines if line.startswith("piton_store_commits_total")
        )


class Nomad(Agent):
    name = "Nomad"

    def http(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:4646/v1/{path}", data, method=method)
        with urllib.request.urlopen(request) as reply:
            return json.loads(reply.read() or "null")

    def command(self) -> list[str]:
        return [
            "nomad",
            "agent",
            f"-config={CHECKOUT}/benches/nomad.hcl",
            f"-data-dir={self.data_dir}",
            "-server",
            "-bootstrap-expect=1",
        ]

    def is_ready(self) -> bool:
        try:
            return any(node["Status"] == "ready" for node in self.http("GET", "nodes"))
        except OSError:
            return False

    def prepare(self, job: str) -> Callable[[], object]:
        parsed = self.http("POST", "jobs/parse", {"JobHCL": job, "Canonicalize": True})
        return lambda: self.http("POST", "jobs", {"Job": parsed})

    def stop(self, job: str) -> None:
        self.http("DELETE", f"job/{job}")
        wait(
            lambda: all(
                it["ClientStatus"] not in ("pending", "running") for it in self.allocs(job)
            ),
            0.1,
        )
        wait(
            lambda: not any(it["CurrentWriters"] for it in self.http("GET", "volumes?type=csi")),
            0.1,
        )

    def allocs(self, job: str) -> Any:
        return self.http("GET", f"job/{job}/allocations")

    def plugin(self, plugin_id: str) -> Any:
        return self.http("GET", f"plugin/csi/{plugin_id}")

    def create_volume(self, text: str) -> None:
        subprocess.run(
            ["nomad", "volume", "create", self.file(text)], check=True, capture_output=True
        )

    def put_variable(self, path: str, value: str) -> None:
        self.http("PUT", f"var/{path}", {"Path": path, "Items": {"value": value}})
