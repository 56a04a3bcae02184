from dataclasses import dataclass

import piton
from piton import call, csi, hook_resources, http, networks, resources


@dataclass
class Config:
    act: str


def prestart(task: piton.Task) -> None:
    match piton.config(Config).act:
        case "tour":
            resources.put(resources.own_key("seen"), tour(task))
        case "fetch":
            http.get("https://service.example/")
        case "retry":
            raise piton.Retry("not yet")
        case "fail":
            raise piton.Failed("on purpose")  # fails
        case act:
            print({"known": 1}[act])  # crashes


def tour(task: piton.Task) -> dict[str, object]:
    was_unset = call.state() is None
    call.set_state(b"kept")
    expected, changes = [piton.Expectation("tour/a", None)], [piton.Change("tour/a", b"1")]
    swaps = [hook_resources.compare_and_swap(expected, changes) for _ in range(2)]
    entry = hook_resources.read().get("tour/a")
    expected = [piton.Expectation("tour/a", entry.version if entry else 0)]
    swaps.append(hook_resources.compare_and_swap(expected, [piton.Change("tour/a", None)]))
    command = piton.task_exec.run(["a", "b"], 1000)
    program = piton.programs.run("tool", {"key": "value"}, b"in")
    [user] = piton.storage.users("data")
    code = 0
    with csi.lock("data") as volume:
        volume.claim()
        try:
            volume.stage()
        except piton.PluginError as error:
            code = error.code
    volume = csi.lock("data")
    networks.delete("none")
    piton.patches.launch("prepend", ["argv"], ["/bin/env"])
    response = http.post("https://service.example/", headers={"X-Ask": "please"}, json={"n": 1})
    follows = task.spec.volume_mounts[0].propagation == "host-to-task"
    return {
        "task": [
            task.name,
            task.env["NOMAD_TASK_NAME"],
            task.last_exit and task.last_exit.code,
            follows,
            task.uptime_ms is not None,
        ],
        "job": piton.documents.job()["id"],
        "state": [was_unset, (call.state() or b"").decode()],
        "swaps": swaps,
        "outputs": [command.code, command.stdout.decode(), program.stderr.decode()],
        "user": [user.allocation, user.read_only, *piton.ownership.task_user()],
        "csi": [code, volume.step() == "taken", volume.staging() == "uncertain"],
        "resolver": networks.resolver(piton.Dns(["127.0.0.1"], [], []), False),
        "http": [response.status, response.headers["x-reply"], response.json()["word"]],
    }
