// What the host holds for a call.

/** A value of the generated bindings. */
export type Raw = any;

export class Handle {
  constructor(protected readonly raw: Raw) {}
}

export class Closable extends Handle {
  /** Gives it back before the call ends. */
  close(): void {
    this.raw[Symbol.dispose ?? Symbol.for("dispose")]();
  }
}
