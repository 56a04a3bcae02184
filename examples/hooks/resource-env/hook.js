// Turns other hooks' resources into variables. The config maps each variable to its source:
//
//   key       a resource that holds a JSON object; `${…}` is expanded in it
//   field     one of that object's fields; a list is joined with commas
//   default   the value if either is missing; without one, the task fails

import { config } from "piton:hook/call@1.0.0";
import { read } from "piton:hook/hook-resources@1.0.0";
import { set } from "piton:hook/task-env@1.0.0";

/** @typedef {{ key?: unknown, field?: unknown, default?: unknown }} Source */

/**
 * @param {string} message
 * @returns {import("piton:hook/types@1.0.0").Error}
 */
const failed = (message) => ({ tag: "failed", val: message });

/** @type {typeof import("piton:hook/prestart@1.0.0")} */
export const prestart = {
  run(task) {
    /** @type {Record<string, Source>} */
    const sources = JSON.parse(config());
    // One snapshot, so that all the variables describe the same moment.
    const snapshot = read();
    for (const [name, { key, field, default: fallback }] of Object.entries(sources)) {
      if (typeof key !== "string" || typeof field !== "string") {
        throw failed(`config.${name} needs a key and a field`);
      }
      const entry = snapshot.get(task.expand(key));
      const object = entry && JSON.parse(new TextDecoder().decode(entry.value));
      const value = object?.[field] ?? fallback;
      if (value === undefined) {
        throw failed(`${name}: no hook has written ${field} in ${key}`);
      }
      set(name, String(value));
    }
  },
};
