// What a point answers when it does not succeed. The host's functions throw the same.

import type { Raw } from "./handles";

/** The agent calls again as soon as the obstacle may be gone, so this timer is only a fallback. */
const BUSY_DELAY_MS = 2000;

/** Any of the three answers. */
export class HookError extends Error {}

/** Trying again cannot help. A refusal is this, and so is anything else that is thrown. */
export class Failed extends HookError {}

/** This attempt failed. A task is started again under its restart policy. */
export class Recoverable extends HookError {}

/** Nothing failed, but the hook must wait. It is called again within `delayMs`. */
export class Retry extends HookError {
  constructor(
    reason: string,
    readonly delayMs = 1000,
  ) {
    super(reason);
  }
}

/** A CSI plugin was called, and answered with this gRPC status `code`. */
export class PluginError extends Recoverable {
  constructor(
    message: string,
    readonly code: number,
  ) {
    super(message);
  }
}

/** Calls one of the host's functions that can fail. */
export function checked(call: () => Raw): Raw {
  try {
    return call();
  } catch (error: Raw) {
    throw error?.payload ? translated(error.payload) : error;
  }
}

function translated({ tag, val }: Raw): HookError {
  switch (tag) {
    case "recoverable":
      return new Recoverable(val);
    case "retry":
      return new Retry(val.reason, val.delayMs);
    case "busy":
      return new Retry(val, BUSY_DELAY_MS);
    case "plugin":
      return new PluginError(val.message, val.code);
    default:
      return new Failed(val);
  }
}
