/**
 * Write a Piton hook in TypeScript or JavaScript.
 *
 * A hook exports one function for each point that it uses, which may be `async`:
 *
 *     export function prestart(task: Task) {
 *       taskEnv.set("REGION", "eu-1");
 *     }
 *
 * Every call runs on a fresh instance and may be repeated, so keep nothing in memory and make each
 * point idempotent. To answer anything but success, throw `Failed`, `Recoverable` or `Retry`.
 * HTTP is the standard `fetch`.
 *
 * @module
 */

export { config, parse, type Schema } from "./config";
export { Failed, HookError, PluginError, Recoverable, Retry } from "./errors";
export * from "./host";
export * as resources from "./resources";
