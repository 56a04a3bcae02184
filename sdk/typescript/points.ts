// Calls a function of the hook's script, and turns what it throws into the point's answer.

import * as rawCall from "piton:hook/call@1.0.0";

import { HookError, Recoverable, Retry } from "./errors";
import { hostFetch } from "./fetch";
import type { Handle, Raw } from "./handles";
import { placeOf } from "./places";

const MAP = "//# sourceMappingURL=data:application/json;base64,";
const MAX_DELAY_MS = 2 ** 32 - 1;

// Before any library is loaded, since some keep the one that they find.
globalThis.fetch = hostFetch;

/** Ends the call with what a timer's function has thrown. */
let fail: (error: unknown) => void;

for (const name of ["setTimeout", "setInterval"] as const) {
  const start: Raw = globalThis[name];
  (globalThis as Raw)[name] = (callback: Raw, delayMs: number, ...args: unknown[]) =>
    start(() => void (async () => callback(...args))().catch(fail), delayMs);
}

/** The export that the bindings look for. `modules` are all that the script imports. */
export function point(name: string, Subject: new (raw: Raw) => Handle, modules: Record<string, () => unknown>) {
  return {
    async run(raw: Raw): Promise<void> {
      const script: string = rawCall.script();
      const end = script.lastIndexOf(MAP);
      try {
        const failure = new Promise((_, reject) => (fail = reject));
        await Promise.race([load(script.slice(0, end), modules)[name](new Subject(raw)), failure]);
      } catch (error) {
        throw answer(error, script.slice(end + MAP.length));
      }
    },
  };
}

/** The script is CommonJS, and its first line is the first of the source `script`. */
function load(script: string, modules: Record<string, () => unknown>): Raw {
  const module = { exports: {} };
  // oxlint-disable-next-line no-eval -- An edit then needs no new interpreter.
  const run = globalThis.eval(`(function (module, exports, require) {${script}\n})\n//# sourceURL=script`);
  run(module, module.exports, (name: string) => modules[name]());
  return module.exports;
}

function answer(error: unknown, sourceMap: string): Raw {
  if (error instanceof Retry) {
    const delayMs = Math.min(Math.max(Math.round(error.delayMs), 0), MAX_DELAY_MS);
    return { tag: "retry", val: { reason: error.message, delayMs } };
  }
  const frames = [...((isError(error) && error.stack) || "").matchAll(/@script:(\d+):(\d+)/g)];
  const places = frames.flatMap(([, line, column]) => placeOf(sourceMap, Number(line), Number(column)) ?? []);
  places.forEach((place) => console.error(`at ${place}`));
  if (error instanceof HookError) {
    return { tag: error instanceof Recoverable ? "recoverable" : "failed", val: error.message };
  }
  const text = isError(error) || typeof error === "string" ? String(error) : JSON.stringify(error);
  return { tag: "failed", val: places.length > 0 ? `${text} (${places[0]})` : String(text) };
}

/** The bindings throw errors of another realm. */
function isError(value: unknown): value is Error {
  return Object.prototype.toString.call(value) === "[object Error]";
}
