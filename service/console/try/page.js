// Try: one row through /predict and /explain.

import { get, modelPath, request } from "../api.js";
import { card, facts, fill, h, latestOnly, onSubmit, pageHeading, problemBox, select } from "../dom.js";
import { number, percent } from "../format.js";
import { noModels } from "../models/list.js";
import { curlCard } from "./curl.js";
import { rowFields } from "./fields.js";
import { waterfallPanel } from "./waterfall.js";

const MAX_CLASSES = 8;

export async function show(page, wanted, signal) {
  const note = "Send one row, and see what moved the answer.";
  const { models } = await get("models", { signal });
  if (!models.length) return fill(page, pageHeading("Try", note), noModels());
  const reference = wanted || models[0].name;
  const choices = [...new Set([...models.map(({ name }) => name), reference])].sort().map((name) => [name, name]);
  const onchange = ({ target }) => (location.hash = `#/try/${target.value}`);
  fill(page, pageHeading("Try", note, select({ "aria-label": "Model", onchange }, choices, reference)));

  const model = await get(modelPath(reference), { signal });
  const [fields, curl, waterfall] = [rowFields(model), curlCard(), waterfallPanel(model)];
  const answer = h("div.stack", { role: "status" }, h("p.empty", "Fill in what you know, and press Predict."));
  const [problem, nextRow] = [problemBox(), latestOnly(signal)];
  const body = () => ({ model: reference, rows: [fields.row()], ...(takesCodes(model) && { categories: "codes" }) });

  async function predict() {
    const options = { json: body(), signal: nextRow() };
    fields.blame(null);
    problem.clear();
    try {
      const reply = await request("POST", "predict", options);
      fill(answer, verdictOf(reply, model.target));
      waterfall.explain(options, reply.classes?.indexOf(reply.labels[0]) ?? 0);
    } catch (error) {
      if (options.signal.aborted) return;
      fill(answer, h("p.empty", "This row has no prediction."));
      waterfall.element.hidden = true;
      if (!fields.blame(error)) problem.show(error);
    }
  }

  const attributes = { ...onSubmit(predict), oninput: () => curl.show(body()) };
  const form = h("form.stack", attributes, fields.element, problem.element, h("button.primary", "Predict"));
  curl.show(body());
  page.append(
    h(
      "div.sidebar",
      card({ title: "Row", note: "An empty field is a missing value." }, form),
      h("div.stack", card({ title: "Prediction" }, answer), waterfall.element, curl.element),
    ),
  );
}

/** Other libraries' files may know a column's categories only by their numbers. */
const takesCodes = ({ source, features }) =>
  source !== "treekiln" && features.some(({ kind, categories }) => kind === "category" && !categories);

function verdictOf({ model, version, classes, labels, predictions: [prediction] }, target) {
  const origin = h("p.note", target && `${target}, `, `from ${model}:${version}`);
  if (!classes) return h("div", h("p.verdict", [prediction].flat().map(number).join(", ")), origin);
  const chances = Array.isArray(prediction) ? prediction : [1 - prediction, prediction];
  const ranked = classes.map((label, at) => [String(label), chances[at]]).sort((a, b) => b[1] - a[1]);
  const shown = ranked.slice(0, MAX_CLASSES).map(([label, chance]) => [`P(${label})`, percent(chance)]);
  return h("div.heading", h("div", h("p.verdict", String(labels[0])), origin), facts(shown));
}
