// Reads the page that the address names, shows it, and reads it again.

import { h, update } from "./dom.js";
import { PAGES, allocationPage, missing } from "./pages.js";
import { varied } from "./parts.js";

/** @typedef {import("./pages.js").Page} Page */
/** @typedef {import("./parts.js").Place} Place */

const PAUSE_MS = 1000;
/** With a busy agent, it rests this many times as long as a read takes. */
const REST_FACTOR = 4;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const banner = /** @type {HTMLElement} */ (document.querySelector("#banner"));

/** The page's subject does not exist. Any other error means that nothing could be read. */
class NotFound extends Error {}

/** @returns {Place} */
function here() {
  const url = new URL(`/${location.hash.replace(/^#\/*/, "")}`, location.origin);
  // This decodes as `decodeURIComponent` does, and takes a stray `%` too.
  /** @param {string} part */
  const decoded = (part) => new URLSearchParams(`it=${part.replaceAll("+", "%2B")}`).get("it") ?? "";
  return { path: url.pathname.split("/").slice(1).map(decoded), query: url.searchParams };
}

/**
 * @param {string[]} path
 * @returns {Promise<any>}
 */
async function read(...path) {
  const response = await fetch(`api/${path.map(encodeURIComponent).join("/")}`).catch(() => {
    throw new Error("`piton ui` does not answer; start it again");
  });
  if (response.ok) return response.json();
  const why = await response.text();
  throw response.status === 404 ? new NotFound(why) : new Error(why);
}

/**
 * @param {Place} place
 * @returns {Promise<Page>}
 */
async function pageAt(place) {
  const [name, id] = place.path;
  if (name === "allocations" && id) {
    const reply = await read("allocation", id);
    const names = Object.keys(reply.Allocation.TaskStates);
    const asked = names.find((it) => it === place.query.get("task"));
    const task = asked ?? names.find((it) => !reply.Allocation.TaskStates[it].Lifecycle) ?? names[0];
    const stream = place.query.get("stream") === "stderr" ? "stderr" : "stdout";
    const text = await read("log", id, task, stream).catch((/** @type {Error} */ error) => error.message);
    return allocationPage(reply, { task, stream, text }, place);
  }
  return Object.hasOwn(PAGES, name) ? PAGES[name](await read("state"), place) : missing("There is no such page.");
}

let shownPath = /** @type {string | undefined} */ (undefined);

/**
 * @param {Page} page
 * @param {Place} place
 */
function show({ title, content }, { path }) {
  const before = document.querySelector("#log");
  const followsLog = !before || before.scrollTop + before.clientHeight >= before.scrollHeight - 8;
  document.title = `${title} · Piton`;
  update(main, h("main", {}, h("h1", {}, title), ...content));
  const log = document.querySelector("#log");
  if (log && followsLog) log.scrollTop = log.scrollHeight;

  for (const item of document.querySelectorAll("header a")) {
    item.ariaCurrent = item.getAttribute("href") === `#/${path[0]}` ? "page" : null;
  }
  if (shownPath !== undefined && shownPath !== path.join("/")) {
    main.focus();
    scrollTo(0, 0);
  }
  shownPath = path.join("/");
}

let [round, timer] = [0, 0];

async function refresh() {
  clearTimeout(timer);
  const [own, place, began] = [++round, here(), performance.now()];
  const outcome = await pageAt(place).catch((/** @type {Error} */ error) =>
    error instanceof NotFound ? missing(error.message) : error);
  if (own !== round) return;

  banner.hidden = !(outcome instanceof Error);
  if (outcome instanceof Error) {
    update(banner, h("p", {}, `The agent is unreachable, so this may be out of date: ${outcome.message}`));
  } else {
    show(outcome, place);
  }
  if (!document.hidden) timer = setTimeout(refresh, Math.max(PAUSE_MS, (performance.now() - began) * REST_FACTOR));
}

main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", varied(here(), { filter: target.value, page: "" }));
  void refresh();
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
void refresh();
