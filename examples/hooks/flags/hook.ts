// Fetches the feature flags of the job's team before each start of a task. The resource
// `<hook>/current` lists those that are on. While the server is away, the last list stands.

import { call, config, parse, Recoverable, resources } from "piton";
import * as z from "zod";

const Config = z.strictObject({ url: z.string() });
const Entry = z.object({ team: z.string() });
const Flags = z.array(z.object({ name: z.string(), enabled: z.boolean() }));

export async function prestart(): Promise<void> {
  const { team } = parse(Entry, resources.get("catalog/entry"), "catalog/entry");
  const key = resources.ownKey("current");
  try {
    resources.put(key, { enabled: await enabledFor(team) });
  } catch (error) {
    if (!(error instanceof Recoverable) || resources.get(key) === undefined) {
      throw error;
    }
    call.event(`keeping the last flags: ${error.message}`);
  }
}

async function enabledFor(team: string): Promise<string[]> {
  const response = await fetch(`${config(Config).url}/${encodeURIComponent(team)}`);
  if (!response.ok) {
    throw new Recoverable(`the flag server answered ${response.status}`);
  }
  const flags = parse(Flags, await response.json(), "flags");
  return flags.filter((flag) => flag.enabled).map((flag) => flag.name);
}
