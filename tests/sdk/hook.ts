import * as piton from "piton";
import { call, csi, hookResources, networks, resources } from "piton";
import * as z from "zod";

const Config = z.strictObject({ act: z.string() });

const bytes = (text: string) => new TextEncoder().encode(text);
const decoded = (data?: Uint8Array) => new TextDecoder().decode(data);

export async function prestart(task: piton.Task): Promise<void> {
  const { act } = piton.config(Config);
  switch (act) {
    case "tour":
      return resources.put(resources.ownKey("seen"), await tour(task));
    case "fetch":
      await fetch("https://service.example/");
      return;
    case "retry":
      throw new piton.Retry("not yet");
    case "fail":
      throw new piton.Failed("on purpose"); // fails
    default:
      throw new Error(act); // crashes
  }
}

async function tour(task: piton.Task): Promise<object> {
  const wasUnset = call.state() === undefined;
  call.setState(bytes("kept"));
  const key = "tour/a";
  const swaps = [0, 1].map(() => hookResources.compareAndSwap([{ key }], [{ key, value: bytes("1") }]));
  const version = hookResources.read().get(key)?.version;
  swaps.push(hookResources.compareAndSwap([{ key, version }], [{ key }]));
  const command = piton.taskExec.run(["a", "b"], 1000);
  const program = piton.programs.run("tool", { key: "value" }, bytes("in"));
  const [user] = piton.storage.users("data");
  let code = 0;
  const first = csi.lock("data");
  first.claim();
  try {
    first.stage();
  } catch (error) {
    code = error instanceof piton.PluginError ? error.code : -1;
  }
  first.close();
  const volume = csi.lock("data");
  networks.delete("none");
  piton.patches.launch("prepend", ["argv"], ["/bin/env"]);
  const init = { method: "POST", headers: { "X-Ask": "please" }, body: JSON.stringify({ n: 1 }) };
  const response = await fetch("https://service.example/", init);
  const follows = task.spec.volumeMounts[0].propagation === "host-to-task";
  return {
    task: [task.name, task.env.NOMAD_TASK_NAME, task.lastExit?.code, follows, task.uptimeMs !== undefined],
    job: piton.documents.job().id,
    state: [wasUnset, decoded(call.state())],
    swaps,
    outputs: [command.code, decoded(command.stdout), decoded(program.stderr)],
    user: [user.allocation, user.readOnly, ...piton.ownership.taskUser()],
    csi: [code, volume.step() === "taken", volume.staging() === "uncertain"],
    resolver: networks.resolver({ servers: ["127.0.0.1"], searches: [], options: [] }, false),
    http: [response.status, response.headers.get("x-reply"), (await response.json()).word],
  };
}
