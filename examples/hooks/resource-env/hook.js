// Turns other hooks' resources into variables. The config maps each variable to its source:
//
//   key       a resource that holds a JSON object; `${…}` is expanded in it
//   field     one of that object's fields; a list is joined with commas
//   default   the value if either is missing; without one, the task fails

import { config, Failed, hookResources, taskEnv } from "piton";

/** @typedef {{ key?: unknown, field?: unknown, default?: unknown }} Source */

/** @param {import("piton").Task} task */
export function prestart(task) {
  const sources = /** @type {Record<string, Source>} */ (config());
  // One snapshot, so that all the variables describe the same moment.
  const snapshot = hookResources.read();

  for (const [name, { key, field, default: fallback }] of Object.entries(sources)) {
    if (typeof key !== "string" || typeof field !== "string") {
      throw new Failed(`config.${name} needs a key and a field`);
    }
    const entry = snapshot.get(task.expand(key));
    const object = entry && JSON.parse(new TextDecoder().decode(entry.value));
    const value = object?.[field] ?? fallback;
    if (value === undefined) {
      throw new Failed(`${name}: no hook has written ${field} in ${key}`);
    }
    taskEnv.set(name, String(value));
  }
}
