// Reads a hook's config and its blocks into the hook's own types.

import * as rawCall from "piton:hook/call@1.0.0";

import { Failed } from "./errors";

type Step = PropertyKey | { key: PropertyKey };
type Issue = { message: string; path?: readonly Step[] | undefined };
type Verdict<T> = { value: T; issues?: undefined } | { issues: readonly Issue[] };

/** A schema of Zod, Valibot, ArkType or any other library that follows Standard Schema. */
export interface Schema<T> {
  "~standard": { validate(value: unknown): Verdict<T> | Promise<Verdict<T>> };
}

/** The `config` of this hook's block. With a schema, an error names the setting. */
export function config(): Record<string, unknown>;
export function config<T>(schema: Schema<T>): T;
export function config(schema?: Schema<unknown>): unknown {
  const value: unknown = JSON.parse(rawCall.config());
  return schema ? parse(schema, value, "config") : value;
}

/** Checks a value, such as a block's body. An error starts with `name` and the setting's path. */
export function parse<T>(schema: Schema<T>, value: unknown, name: string): T {
  const verdict = schema["~standard"].validate(value);
  if (verdict instanceof Promise) {
    throw new TypeError("the schema must not be asynchronous");
  }
  if (!verdict.issues) {
    return verdict.value;
  }
  const described = ({ message, path = [] }: Issue) => {
    const steps = path.map((step) => String(typeof step === "object" ? step.key : step));
    return `${[name, ...steps].join(".")}: ${message}`;
  };
  throw new Failed(verdict.issues.map(described).join("; "));
}
