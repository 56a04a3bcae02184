// Each page, as a function from the agent's state to its content.

import { h } from "./dom.js";
import {
  allocationLink, chart, duration, fields, link, memory, paged, relative, section, table, varied, waterfall, word,
} from "./parts.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {import("./parts.js").Message} Message */
/** @typedef {import("./parts.js").Place} Place */
/** @typedef {{ Jobs: Message[], Volumes: Message[], Plugins: Message[], Hooks: Message[], Debts: Message[] }} State */
/** @typedef {{ title: string, content: Content[] }} Page */
/** @typedef {{ isWrong: boolean, subject: Content, text: Content }} Problem */

const MAX_PROBLEMS = 50;

/** @param {Message} it A job or a volume. */
const fullName = (it) => (it.Namespace === "default" ? it.ID : `${it.ID} (${it.Namespace})`);

/** @param {Message} job */
const jobLink = (job) => link(fullName(job), "jobs", job.Namespace, job.ID);

/** @param {Message} job */
const currentDeployment = (job) => job.Deployments.find((/** @type {Message} */ it) => it.JobVersion === job.Version);

/**
 * @param {Message} job
 * @param {string} field
 * @returns {number}
 */
const total = (job, field) => job.TaskGroups.reduce((/** @type {number} */ sum, /** @type {Message} */ it) => sum + it[field], 0);

/** @param {Message} alloc */
function allocationWord(alloc) {
  const isLive = ["pending", "running"].includes(alloc.ClientStatus);
  if (isLive && alloc.Failing) return "failing";
  return (isLive && alloc.Health) || alloc.ClientStatus;
}

/** @param {Message} job */
function jobWord(job) {
  /** @type {string[]} */
  const words = job.Allocations.filter((/** @type {Message} */ it) => it.DesiredStatus === "run").map(allocationWord);
  if (job.Stop) return "stopped";
  const trouble = ["failed", "failing", "unhealthy"].find((it) => words.includes(it));
  if (trouble) return trouble;
  if (currentDeployment(job)?.Status === "running") return "deploying";
  return job.Status === "dead" && words.length > 0 ? "complete" : job.Status;
}

/**
 * @param {Message} job
 * @returns {Problem[]}
 */
function problemsOfJob(job) {
  /** @type {Problem[]} */
  const problems = [];
  /** @type {(isWrong: boolean, text: Content) => number} */
  const add = (isWrong, text) => problems.push({ isWrong, subject: jobLink(job), text });
  const [latest, earlier] = job.Stop ? [] : job.Deployments;
  if (latest?.Status === "failed") {
    const fix = job.StableVersion === null ? "" : `. Version ${job.StableVersion} worked, and \`piton job revert\` goes back to it.`;
    add(true, `Version ${latest.JobVersion} failed: ${latest.StatusDescription}${fix}`);
  } else if (latest?.Status === "running") {
    add(false, `Version ${latest.JobVersion} is being deployed: ${latest.StatusDescription}`);
  }
  if (earlier && earlier.RevertsTo !== null) {
    add(true, `Version ${earlier.JobVersion} failed, and was reverted: ${earlier.StatusDescription}`);
  }
  for (const group of job.TaskGroups) {
    if (group.Unplaced) add(true, `Group ${group.Name} is not placed: ${group.Unplaced}`);
  }

  /** @type {Map<string, Message[]>} */
  const alike = new Map();
  for (const alloc of job.Allocations) {
    const status = allocationWord(alloc);
    const isWrong = alloc.DesiredStatus === "run" && ["failed", "failing", "unhealthy"].includes(status);
    if (isWrong || (!alloc.Released && alloc.Remark.startsWith("waiting"))) {
      const key = `${isWrong} ${alloc.Remark.replaceAll(/\d/g, "")}`;
      alike.set(key, [...(alike.get(key) ?? []), { ...alloc, isWrong }]);
    }
  }
  for (const [first, ...others] of alike.values()) {
    const more = others.length > 0 && `, and ${others.length} more like it`;
    const subject = [jobLink(job), " / ", allocationLink(first.ID), more];
    problems.push({ isWrong: first.isWrong, subject, text: first.Remark.replace(/^waiting: /, "") });
  }
  return problems;
}

/**
 * @param {State} state
 * @returns {Problem[]}
 */
function problemsOfNode({ Jobs, Volumes, Plugins, Debts }) {
  /** @type {(subject: Content, text: string) => Problem} */
  const wrong = (subject, text) => ({ isWrong: true, subject, text });
  // Of a job's launches, only the latest tells how it is doing.
  const launches = new Map(Jobs.toSorted((a, b) => a.SubmitTime - b.SubmitTime).map((it) => [`${it.Namespace}/${it.ParentID || it.ID}`, it]));
  const telling = Jobs.filter((it) => !it.ParentID || it.Status !== "dead" || launches.get(`${it.Namespace}/${it.ParentID}`) === it);
  return [
    ...telling.flatMap(problemsOfJob),
    ...Plugins.filter((it) => it.NodesHealthy < it.NodesExpected || it.ControllersHealthy < it.ControllersExpected)
      .map((it) => wrong(link(`Plugin ${it.ID}`, "volumes"), pluginHealth(it))),
    ...Volumes.flatMap((volume) =>
      volume.Claims.filter((/** @type {Message} */ it) => it.LastError)
        .map((/** @type {Message} */ it) => wrong(link(`Volume ${fullName(volume)}`, "volumes"), it.LastError))),
    ...Debts.filter((it) => it.LastError).map((it) => wrong(link(`Hook ${it.Hook}`, "hooks"), `It owes ${it.Name}: ${it.LastError}`)),
  ];
}

/** @param {Message} plugin */
function pluginHealth(plugin) {
  const instances = [...Object.values(plugin.Controllers), ...Object.values(plugin.Nodes)];
  return instances.find((it) => !it.Healthy)?.HealthDescription ?? (instances.length > 0 ? "healthy" : "no task serves it");
}

/** @param {Problem[]} problems */
function problemList(problems) {
  const items = problems.slice(0, MAX_PROBLEMS).map((it) =>
    h("li", { class: it.isWrong ? "bad" : "slow" }, h("div", {}, it.subject), h("div", {}, it.text)));
  const rest = problems.length - MAX_PROBLEMS;
  return h("ul", { class: "problems" }, items, rest > 0 && h("li", {}, `And ${rest} more.`));
}

/**
 * @param {Place} place
 * @param {Message[]} all
 */
function jobList(place, all) {
  /** @param {Message} job */
  const row = (job) => {
    const launches = job.Periodic || job.ParameterizedJob;
    /** @param {string} field */
    const share = (field) => !launches && job.Status !== "dead" && `${total(job, field)}/${total(job, "Count")}`;
    const kind = (job.ParameterizedJob && "parameterized") || (job.Periodic && "periodic") || job.Type;
    return [jobLink(job), kind, word(jobWord(job)), share("Running"), share("Healthy"), total(job, "Restarts"), job.Version, relative(job.SubmitTime)];
  };
  const header = ["Job", "Type", "Status", "Running", "Healthy", "Restarts", "Version", "Submitted"];
  return paged(place, all, (it) => `${fullName(it)} ${it.Type} ${jobWord(it)}`, (some) => table(header, some.map(row), "No jobs."));
}

/**
 * @param {Place} place
 * @param {Message[]} all
 */
function allocationList(place, all) {
  /** @param {Message} it */
  const row = (it) => [
    allocationLink(it.ID), it.Name, `${it.JobVersion}${it.Canary ? ", canary" : ""}`, word(allocationWord(it)),
    it.Restarts, relative(it.CreateTime), it.Remark !== it.Health && it.Remark,
  ];
  const header = ["Allocation", "Name", "Version", "Status", "Restarts", "Created", "Remark"];
  const sorted = all.toSorted((a, b) => a.DesiredStatus.localeCompare(b.DesiredStatus) || b.CreateTime - a.CreateTime);
  return paged(place, sorted, (it) => `${it.ID} ${it.Name} ${allocationWord(it)}`, (some) => table(header, some.map(row), "No allocations."));
}

/** @param {Message[]} debts */
function debtList(debts) {
  const rows = debts.slice(0, MAX_PROBLEMS).map((it) => [it.Name, it.Hook, allocationLink(it.AllocID), it.Due, it.Attempts, it.LastError]);
  const rest = debts.length - rows.length;
  return [table(["Debt", "Hook", "Allocation", "Due", "Attempts", "Last error"], rows, "No debts."), rest > 0 && h("p", {}, `And ${rest} more.`)];
}

/** @type {Record<string, (state: State, place: Place) => Page>} */
export const PAGES = {
  "": (state, place) => {
    const problems = problemsOfNode(state);
    const [wrong, waiting] = [true, false].map((kind) => problems.filter((it) => it.isWrong === kind));
    const content = [
      section("What is wrong", wrong.length > 0 ? problemList(wrong) : h("p", { class: "good" }, "Nothing.")),
      section("What is waiting", waiting.length > 0 ? problemList(waiting) : h("p", { class: "quiet" }, "Nothing.")),
      section("Jobs", jobList(place, state.Jobs.filter((it) => !it.ParentID))),
    ];
    return { title: "Overview", content };
  },

  jobs: (state, place) => {
    const [, namespace, id] = place.path;
    if (!id) return { title: "Jobs", content: [jobList(place, state.Jobs)] };
    const job = state.Jobs.find((it) => it.Namespace === namespace && it.ID === id);
    return job ? jobPage(state, job, place) : missing(`There is no job ${id} in namespace ${namespace}.`);
  },

  allocations: (state, place) => ({
    title: "Allocations",
    content: [allocationList(place, state.Jobs.flatMap((job) => job.Allocations))],
  }),

  volumes: ({ Volumes, Plugins }, place) => {
    /** @param {Message} it */
    const claim = (it) => h("div", {}, allocationLink(it.AllocID), ` ${it.Mode}, ${it.Step} `, h("span", { class: "bad" }, it.LastError));
    /** @param {Message} it */
    const volume = (it) => [
      fullName(it), it.PluginID, word(it.State), it.Capacity > 0 && memory(it.Capacity), it.AccessMode,
      word(it.Attachment), word(it.Staging), it.Claims.length > 0 && it.Claims.map(claim),
    ];
    const header = ["Volume", "Plugin", "State", "Capacity", "Access", "Attached", "Staged", "Claims"];
    const plugins = Plugins.map((it) => [
      it.ID, `${it.Provider} ${it.Version}`, `${it.ControllersHealthy}/${it.ControllersExpected}`, `${it.NodesHealthy}/${it.NodesExpected}`,
      Object.values(it.Nodes).map((node) => allocationLink(node.AllocID)), pluginHealth(it),
    ]);
    const content = [
      paged(place, Volumes, (it) => `${fullName(it)} ${it.PluginID}`, (some) => table(header, some.map(volume), "No volumes.")),
      section("Plugins", table(["Plugin", "Provider", "Controllers", "Nodes", "Allocation", "Health"], plugins, "No plugins.")),
    ];
    return { title: "Volumes", content };
  },

  hooks: ({ Hooks, Debts }) => {
    const rows = Hooks.map((it) => [
      it.Name, it.Order, it.Calls, h("span", { class: it.Failures > 0 && "bad" }, it.Failures),
      it.Calls > 0 && duration(it.TotalLatency / it.Calls), it.Calls > 0 && duration(it.MaxLatency),
      Debts.filter((debt) => debt.Hook === it.Name).length, it.Grants.join("; "),
    ]);
    const header = ["Hook", "Order", "Calls", "Failures", "Mean", "Longest", "Debts", "Grants"];
    const debts = Debts.toSorted((a, b) => b.Attempts - a.Attempts);
    return { title: "Hooks", content: [table(header, rows, "No hooks."), section("Debts", debtList(debts))] };
  },
};

/**
 * @param {string} why
 * @returns {Page}
 */
export const missing = (why) => ({ title: "Not found", content: [h("p", {}, why)] });

/**
 * @param {State} state
 * @param {Message} job
 * @param {Place} place
 * @returns {Page}
 */
function jobPage(state, job, place) {
  /** @param {[string, Message]} group */
  const progress = ([name, it]) => {
    const ofCanaries = it.DesiredCanaries > 0 && !it.Promoted;
    return h("div", {}, `${name}: ${it.HealthyAllocs}/${ofCanaries ? `${it.DesiredCanaries} canaries` : it.DesiredTotal}`);
  };
  const deployments = job.Deployments.map((/** @type {Message} */ it) => [
    it.JobVersion, word(it.Status), Object.entries(it.TaskGroups).map(progress), relative(it.CreateTime),
    it.StatusDescription + (it.RevertsTo === null ? "" : `; reverted to version ${it.RevertsTo}`),
  ]);
  const groups = job.TaskGroups.map((/** @type {Message} */ it) => [it.Name, it.Count, it.Running, it.Healthy, it.Restarts]);
  const children = state.Jobs.filter((it) => it.Namespace === job.Namespace && it.ParentID === job.ID);
  const content = [
    problemList(problemsOfJob(job)),
    fields([
      ["Status", word(jobWord(job))], ["Type", job.Type], ["Version", job.Version], ["Submitted", relative(job.SubmitTime)],
      ["Next launch", relative(job.NextLaunchTime)], ["Launched by", job.ParentID && link(job.ParentID, "jobs", job.Namespace, job.ParentID)],
    ]),
    Object.keys(job.Meta).length > 0 && section("Metadata", fields(Object.entries(job.Meta))),
    job.Periodic || job.ParameterizedJob
      ? section("Launches", jobList(place, children.toSorted((a, b) => b.SubmitTime - a.SubmitTime)))
      : [
          section("Groups", table(["Group", "Count", "Running", "Healthy", "Restarts"], groups, "")),
          section("Deployments", table(["Version", "Status", "Healthy", "Began", "Description"], deployments, "No deployments.")),
          section("Allocations", allocationList(place, job.Allocations)),
        ],
  ];
  return { title: `Job ${fullName(job)}`, content };
}

/** @param {Message | null} exit */
function exitText(exit) {
  if (!exit) return "";
  return exit.Lost ? "unknown" : `code ${exit.Code}${exit.OOMKilled ? ", out of memory" : ""}`;
}

/**
 * @param {string} task
 * @param {[number, number, number, number][]} points
 */
function usageCharts(task, points) {
  const [, cpu, bytes, limit] = points[points.length - 1];
  const cores = Math.max(100, ...points.map((it) => it[1]));
  return h("div", {}, h("h3", {}, task), h("div", { class: "charts" },
    chart(`Processor: ${cpu.toFixed(1)}% of a core`, points.map((it) => [it[0], it[1]]), cores),
    chart(`Memory: ${memory(bytes)} of ${memory(limit)}`, points.map((it) => [it[0], it[2]]), Math.max(limit, ...points.map((it) => it[2])))));
}

/**
 * @param {Message} reply
 * @param {{ task: string, stream: string, text: string }} log
 * @param {Place} place
 * @returns {Page}
 */
export function allocationPage({ Allocation: alloc, Remark, Spans, Usage }, log, place) {
  /** @type {[string, Message][]} */
  const states = Object.entries(alloc.TaskStates);
  const status = allocationWord({ ...alloc, Failing: states.some(([, it]) => it.Failing) });
  const tasks = states.map(([name, it]) => [
    name, word((it.Failed && "failed") || (it.Failing && "failing") || it.State), it.Restarts, relative(it.StartTime),
    exitText(it.LastExit), relative(it.NextStartTime), it.WaitingFor || (it.LastStderr && h("pre", {}, it.LastStderr)),
  ]);
  const logs = states.flatMap(([task]) => ["stdout", "stderr"].map((stream) =>
    h("a", { href: varied(place, { task, stream }), "aria-current": task === log.task && stream === log.stream && "true" }, `${task} ${stream}`)));
  const events = alloc.Events.toReversed().map((/** @type {Message} */ it) => [relative(it.Time), it.Task, it.Type, h("span", { class: "lines" }, it.Message)]);
  const usage = Object.entries(Usage).map(([task, points]) => usageCharts(task, points));
  const content = [
    fields([
      ["Status", word(status)], ["Remark", Remark !== status && Remark], ["ID", alloc.ID],
      ["Job", [link(alloc.JobID, "jobs", alloc.Namespace, alloc.JobID), `, version ${alloc.JobVersion}`, alloc.Canary && ", canary"]],
      ["Ports", Object.entries(alloc.Ports).map(([label, port]) => `${label} ${port}`).join(", ")],
      ["Created", relative(alloc.CreateTime)], ["Replacement due", relative(alloc.RescheduleTime)],
      ["Replaces", allocationLink(alloc.PreviousAllocation)], ["Replaced by", allocationLink(alloc.NextAllocation)],
    ]),
    section("Tasks", table(["Task", "State", "Restarts", "Started", "Last exit", "Next start", "Remark"], tasks, "")),
    section("Usage", usage.length > 0 ? usage : h("p", { class: "quiet" }, "No task has been measured running.")),
    section("Logs", h("nav", { "aria-label": "Logs" }, logs), h("pre", { id: "log", tabindex: 0, "aria-label": "The end of the log" }, log.text || "Nothing yet.")),
    section("Events", table(["When", "Task", "Type", "Message"], events, "None.")),
    section("Hook calls", waterfall(Spans)),
    section("Debts", debtList(alloc.Debts)),
  ];
  return { title: `Allocation ${alloc.Name}`, content };
}
