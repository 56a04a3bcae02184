// Finds the author's file and line for a place in the bundled script.

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/** `sourceMap` is in base64. Lines and columns count from 1. */
export function placeOf(sourceMap: string, line: number, column: number): string | undefined {
  const json = new TextDecoder().decode(Uint8Array.from(atob(sourceMap.trim()), (it) => it.charCodeAt(0)));
  const { sources, mappings }: { sources: string[]; mappings: string } = JSON.parse(json);
  let [file, sourceLine] = [0, 0];
  let found: string | undefined;
  for (const [at, segments] of mappings.split(";", line).entries()) {
    let start = 0;
    // Each number is the difference from the one before.
    for (const [columns = 0, files = 0, lines = 0] of segments.split(",").filter(Boolean).map(numbers)) {
      [start, file, sourceLine] = [start + columns, file + files, sourceLine + lines];
      if (at + 1 === line && (start < column || !found)) {
        found = `${sources[file]}:${sourceLine + 1}`;
      }
    }
  }
  return found;
}

/** Each digit has five bits, least first, and a sixth if more follow. A number's lowest is its sign. */
function numbers(segment: string): number[] {
  const all = [];
  let [value, shift] = [0, 0];
  for (const digit of [...segment].map((it) => DIGITS.indexOf(it))) {
    [value, shift] = [value | ((digit & 31) << shift), shift + 5];
    if (digit < 32) {
      all.push(value & 1 ? -(value >> 1) : value >> 1);
      [value, shift] = [0, 0];
    }
  }
  return all;
}
