// What pages are made of.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {Record<string, any>} Message A message of proto/piton.proto, under its JSON names. */
/** @typedef {{ path: string[], query: URLSearchParams }} Place */

const PAGE_ROWS = 100;

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["running", "healthy", "successful", "ready", "ok", "present"],
  slow: ["pending", "starting", "retry", "uncertain", "creating", "deleting", "deploying"],
  bad: ["failed", "failing", "unhealthy"],
};

/** @param {string} text */
export const tone = (text) => Object.keys(TONES).find((it) => TONES[it].includes(text)) ?? "quiet";

/** @param {string} text */
export const word = (text) => text && h("span", { class: `word ${tone(text)}` }, text);

/** @param {Place} place */
export function address({ path, query }) {
  return `#/${path.map(encodeURIComponent).join("/")}${query.size > 0 ? `?${query}` : ""}`;
}

/**
 * The same page, with other settings.
 * @param {Place} place
 * @param {Record<string, string>} settings
 */
export function varied({ path, query }, settings) {
  const all = Object.entries({ ...Object.fromEntries(query), ...settings });
  return address({ path, query: new URLSearchParams(all.filter(([, value]) => value)) });
}

/**
 * @param {string} text
 * @param {string[]} path
 */
export function link(text, ...path) {
  return h("a", { href: address({ path, query: new URLSearchParams() }) }, text);
}

/** @param {string} id */
export const allocationLink = (id) => id && link(id.slice(0, 8), "allocations", id);

/** @param {number} nanos */
export function relative(nanos) {
  if (!nanos) return "";
  const seconds = Math.round(Date.now() / 1e3 - nanos / 1e9);
  const size = Math.abs(seconds);
  let span = `${Math.floor(size / 86400)}d`;
  if (size < 120) span = `${size}s`;
  else if (size < 7200) span = `${Math.floor(size / 60)}m`;
  else if (size < 172800) span = `${Math.floor(size / 3600)}h`;
  const title = new Date(nanos / 1e6).toLocaleString();
  return h("time", { title }, seconds < 0 ? `in ${span}` : `${span} ago`);
}

/** @param {number} nanos */
export function duration(nanos) {
  if (nanos < 1e6) return `${Math.round(nanos / 1e3)}µs`;
  return nanos < 1e9 ? `${(nanos / 1e6).toFixed(1)}ms` : `${(nanos / 1e9).toFixed(2)}s`;
}

/** @param {number} bytes */
export function memory(bytes) {
  return bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;
}

/**
 * @param {string} title
 * @param {Content[]} content
 */
export const section = (title, ...content) => h("section", {}, h("h2", {}, title), ...content);

/**
 * Those without a value are left out.
 * @param {[string, Content][]} pairs
 */
export function fields(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl", {}, given.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/**
 * @param {string[]} header
 * @param {Content[][]} rows
 * @param {string} ifEmpty
 */
export function table(header, rows, ifEmpty) {
  if (rows.length === 0) return h("p", { class: "quiet" }, ifEmpty);
  /** @type {(content: Content, at: number) => Element} */
  const cell = (content, at) =>
    h("td", { "data-label": header[at] }, (content || content === 0) && h("div", {}, content));
  const titles = header.map((title) => h("th", { scope: "col" }, title));
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, body));
}

/**
 * A long list, with a filter and pages that the address holds.
 * @param {Place} place
 * @param {Message[]} items
 * @param {(item: Message) => string} text What the filter looks in.
 * @param {(items: Message[]) => Element} draw
 */
export function paged(place, items, text, draw) {
  const filter = place.query.get("filter") ?? "";
  const words = filter.toLowerCase().split(" ");
  const found = items.filter((item) => words.every((it) => text(item).toLowerCase().includes(it)));
  const pages = Math.max(1, Math.ceil(found.length / PAGE_ROWS));
  const page = Math.min(pages, Math.max(1, Math.floor(Number(place.query.get("page"))) || 1));
  /** @type {(label: string, to: number) => Element} */
  const turn = (label, to) =>
    h("a", { href: to >= 1 && to <= pages && varied(place, { page: String(to) }) }, label);
  const count = h("span", {}, `Page ${page} of ${pages}, ${found.length} in all`);
  return h(
    "div",
    {},
    h("label", {}, "Filter", h("input", { type: "search", value: filter })),
    h("nav", { "aria-label": "Pages of the list" }, pages > 1 && [turn("Previous", page - 1), count, turn("Next", page + 1)]),
    draw(found.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS)),
  );
}

/**
 * @param {string} caption
 * @param {[number, number][]} points Each has a time and a value.
 * @param {number} top
 */
export function chart(caption, points, top) {
  const [start, end] = [points[0][0], points[points.length - 1][0]];
  const line = points.map(([at, it]) => `${(100 * (at - start)) / (end - start || 1)},${98 - (96 * it) / top}`);
    if (line.length === 1) line.push(line[0].replace("0,", "100,"));
const frame = { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return h(
    "figure",
    {},
    h("figcaption", {}, caption, h("span", { class: "quiet" }, ", since ", relative(start))),
    h("svg", frame, h("polyline", { points: line.join(" ") })),
  );
}

/**
 * Hook calls in order, each with the CSI calls inside it. The idle time between them is left out.
 * @param {Message[]} spans
 */
export function waterfall(spans) {
  let [busyUntil, idle] = [spans[0]?.StartTime ?? 0, spans[0]?.StartTime ?? 0];
  const rows = spans.flatMap((span) => {
    idle += Math.max(0, span.StartTime - busyUntil);
    busyUntil = Math.max(busyUntil, span.StartTime + span.Duration);
    return [span, ...span.Children].map((it) => ({ it, start: it.StartTime - idle }));
  });
  const total = Math.max(1, busyUntil - idle);
  const cells = rows.map(({ it, start }) => {
    const bar = { x: `${Math.min(99.5, (100 * start) / total)}%`, width: `${Math.max(0.5, (100 * it.Duration) / total)}%`, height: "100%" };
    return [
      h("span", { class: it.Hook ? false : "inner" }, it.Name),
      it.Hook,
      it.Task,
      word(it.Outcome),
      duration(it.Duration),
      h("svg", { class: `bar ${tone(it.Outcome)}`, "aria-hidden": "true" }, h("rect", bar)),
    ];
  });
  return table(["Call", "Hook", "Task", "Outcome", "Took", "Busy time"], cells, "No hook has been called since the agent started.");
}
