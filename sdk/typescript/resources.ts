// Hook resources as JSON. `hookResources` has snapshots, watches, leases and whole commits.

import { call, hookResources, type Scope } from "./host";

/** The key under which this hook keeps `name`, whatever label the operator gave its block. */
export function ownKey(name: string): string {
  return `${call.name()}/${name}`;
}

/** A key's value, or `undefined`. Reading another hook's takes a `resources` grant. */
export function get(key: string, scope: Scope = "allocation"): unknown {
  const snapshot = hookResources.readAt(scope);
  try {
    const entry = snapshot.get(key);
    return entry && JSON.parse(new TextDecoder().decode(entry.value));
  } finally {
    snapshot.close();
  }
}

/** Writes one of this hook's keys, durably. `undefined` deletes it. */
export function put(key: string, value: unknown, scope: Scope = "allocation"): void {
  const data = value === undefined ? undefined : new TextEncoder().encode(JSON.stringify(value));
  hookResources.commitAt(scope, [], [{ key, value: data }]);
}

/** Says in status that the task or the allocation is healthy, or else why not. */
export function setHealth(scope: Scope, problem?: string): void {
  put(ownKey("health"), { healthy: problem === undefined, reason: problem ?? null }, scope);
}
