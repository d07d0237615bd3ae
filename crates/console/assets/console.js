// Sets up a page's event handlers. The server renders all HTML, and scripts only call the API and refresh.

import { find } from "./api.js";
import { bodyOf, submit } from "./forms.js";
import { keepLive, refresh } from "./live.js";
import { Log } from "./log.js";
import { load, watchPanels } from "./panels.js";

const newJob = document.querySelector("form#new-job");
/** @type {Log | undefined} */
let log;

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !(form.dataset.api || form === newJob)) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy") || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const body = bodyOf(form, event.submitter);
  if (form.dataset.api) void submit(form, form.dataset.api, body, form.dataset.then ?? "");
  else startJob(form, body);
});

document.addEventListener("change", async ({ target }) => {
  if (target instanceof HTMLInputElement && target.form?.dataset.grants) {
    const change = { plugin: target.name, [target.checked ? "add" : "remove"]: [target.value] };
    if (!(await submit(target.form, target.form.dataset.grants, change, ""))) target.checked = target.defaultChecked;
  } else if (target instanceof HTMLSelectElement && target.form === newJob) {
    if (target.name === "machine") {
      history.replaceState(null, "", `new?machine=${target.value}`);
      listRepositories();
      void refresh();
    } else if (target.name === "agent") {
      applyAgentPermission();
    }
    showFields();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.dataset.load) {
    void load(find(document, `#${target.dataset.into}`, HTMLElement), target.dataset.load);
  } else if (target.hasAttribute("data-copy")) {
    await navigator.clipboard.writeText(target.previousElementSibling?.textContent ?? "");
    target.textContent = "Copied";
  }
});

document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target instanceof HTMLTextAreaElement) {
    const button = target.form?.querySelector(target.dataset.submit ?? "button");
    if (button instanceof HTMLButtonElement) button.click();
  }
});

document.addEventListener("visibilitychange", () => document.hidden || void refresh());
document.addEventListener("rendered", onRendered);
// On a slow link an agent can be chosen before this script is here to hear of it.
if (newJob && selectNamed("agent").value && !selectNamed("agent").selectedOptions[0]?.defaultSelected) applyAgentPermission();
onRendered();
listRepositories();
void keepLive();

function onRendered() {
  const frame = document.querySelector("#log");
  if (frame instanceof HTMLElement && frame !== log?.frame) log = new Log(frame);
  watchPanels();
  showFields();
}

/** @param {string} name */
function selectNamed(name) {
  return find(document, `#new-job [name="${name}"]`, HTMLSelectElement);
}

function applyAgentPermission() {
  selectNamed("job.permission").value = selectNamed("agent").selectedOptions[0]?.dataset.permission ?? "";
}

/** Leaves in the form for a new job only what applies. */
function showFields() {
  if (!newJob) return;
  const agent = selectNamed("agent").selectedOptions[0]?.dataset;
  const runtime = agent?.runtime ?? selectNamed("job.runtime").value;
  const applies = { labels: selectNamed("machine").value === "*", unnamed: !agent?.runtime, command: !runtime, runtime: Boolean(runtime) };
  for (const [name, isShown] of Object.entries(applies)) {
    const fields = find(newJob, `[data-when=${name}]`, HTMLFieldSetElement);
    fields.hidden = fields.disabled = !isShown;
  }
  const model = find(newJob, "[name='job.model']", HTMLInputElement);
  model.setAttribute("list", `models-${runtime}`);
  model.placeholder = agent?.model ?? "The runtime's default";
}

function listRepositories() {
  if (newJob && selectNamed("machine").value !== "*") {
    void load(find(newJob, "#repos", HTMLElement), `machine=${selectNamed("machine").value}&kind=repo-names`);
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {Record<string, any>} fields
 */
function startJob(form, { machine, agent, script, job, labels, all }) {
  const isWindows = selectNamed("machine").selectedOptions[0]?.dataset.os === "windows";
  if (script) job.command = isWindows ? ["cmd", "/C", script] : ["sh", "-c", script];
  if (machine === "*") void submit(form, "dispatches", { labels, all, agent, job }, "open");
  else void submit(form, `machines/${machine}/requests`, { verb: "jobs.start", agent, body: job }, "open");
}
