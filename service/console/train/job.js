// One training job, live.

import { get, poll, request } from "../api.js";
import { chart, frame, line, lineTooltip, palette, xAxis, yAxis, zip } from "../charts.js";
import { badge, button, card, fill, h, latestOnly, problemBox, sentences } from "../dom.js";
import { count, number } from "../format.js";
import { metricsTable } from "../models/metrics.js";
import { trainingFiles } from "../uploads.js";

export const STATE_TONES = { running: "ember", succeeded: "green", failed: "red" };
const POLL_MS = 200;

/** `onChange` is told whenever the job enters another state. */
export function jobPanel(onChange, pageSignal) {
  const [state, status, outcome] = [h("span", { role: "status" }), h("p.note"), h("div.stack")];
  const bar = h("progress", { "aria-label": "Rounds in this stage", hidden: true });
  const curves = chart("Training and validation loss by round");
  const idle = h("p.empty", "The training and validation curves appear here.");
  const [problem, cancelProblem] = [problemBox(), problemBox()];
  const nextJob = latestOnly(pageSignal);
  let callOff = null;
  const cancel = button("Cancel", () => cancelProblem.guard(callOff));
  cancel.hidden = curves.element.hidden = true;

  function enter(name, text) {
    if (state.textContent !== name) fill(state, name && badge(name, STATE_TONES[name]));
    fill(status, text);
    idle.hidden = name !== "";
    bar.hidden = cancel.hidden = !["uploading", "queued", "running"].includes(name);
  }

  function begin() {
    for (const each of [problem, cancelProblem]) each.clear();
    fill(outcome);
    bar.removeAttribute("value");
    curves.element.hidden = true;
    return nextJob();
  }

  async function start(file, query) {
    const signal = begin();
    callOff = begin;
    enter("uploading", `Sending ${file.name}…`);
    element.scrollIntoView({ block: "nearest" });
    try {
      const { id } = await request("POST", "train", { query, file, signal });
      history.replaceState(null, "", `#/train/${id}`);
      follow(id, file);
    } catch (error) {
      enter("", "");
      throw error;
    }
  }

  function follow(id, file) {
    const [signal, path] = [begin(), `train/${encodeURIComponent(id)}`];
    callOff = () => request("DELETE", path);
    async function refresh() {
      const job = await get(path, { signal });
      const { curves: stages } = await get(`${path}/curves`, { signal });
      if (state.textContent !== job.state) onChange();
      enter(job.state, `${job.name}${progressText(job)}`);
      if (job.progress?.round) bar.value = job.progress.round / job.progress.max_rounds;
      curves.element.hidden = !stages.length;
      if (stages.length) curves.draw(() => curvesOption(stages));
      if (!cancel.hidden) return false;
      if (job.version && file) trainingFiles.set(`${job.name}:${job.version}`, file);
      fill(outcome, outcomeOf(job));
      return true;
    }
    poll(refresh, POLL_MS, problem, signal);
  }

  const content = [idle, status, bar, curves.element, problem.element, cancelProblem.element, outcome];
  const element = card({ title: "Job", tools: [state, cancel] }, content);
  return { element, start, follow };
}

function progressText({ state, progress, version, live }) {
  if (version)
    return ` is stored as version ${version}. ${version === live ? "It went live." : `Version ${live} stayed live.`}`;
  if (state === "queued") return " is waiting for its turn.";
  if (!progress) return state === "running" ? ": reading the table" : "";
  const { stage, round, max_rounds, valid_loss } = progress;
  const rounds = round ? `, round ${count(round)} of at most ${count(max_rounds)}` : "";
  return `: ${stage}${rounds}${valid_loss == null ? "" : `, validation loss ${number(valid_loss)}`}`;
}

function outcomeOf({ state, error, name, version, metrics, report }) {
  const reference = `${name}:${version}`;
  return [
    state === "failed" && h("p.problem", { role: "alert" }, error),
    version &&
      h(
        "div.row",
        h("a.button.primary", { href: `#/models/${reference}` }, "Open the model"),
        h("a.button", { href: `#/try/${reference}` }, "Try it"),
      ),
    metrics && metricsTable(metrics),
    sentences(report),
  ];
}

/** A committee's earlier members, or the search before a refit, stay as faint lines. */
function curvesOption(stages) {
  const series = stages.flatMap(({ rounds, train_loss, valid_loss }, at) => {
    const isLast = at === stages.length - 1;
    const style = { tooltip: { show: isLast }, ...(!isLast && { width: 1, opacity: 0.4 }) };
    const valid = zip(rounds, valid_loss).filter(([, loss]) => loss !== null);
    return [
      line("training", zip(rounds, train_loss), palette.teal, style),
      ...(valid.length ? [line("validation", valid, palette.ember, style)] : []),
    ];
  });
  return {
    ...frame([...new Set(series.map(({ name }) => name))]),
    tooltip: lineTooltip((round) => `Round ${count(round)}`),
    xAxis: xAxis("round", { minInterval: 1 }),
    yAxis: yAxis("loss", { scale: true }),
    series,
  };
}
