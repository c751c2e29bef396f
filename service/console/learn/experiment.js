// Knobs, and the request that follows them.

import { get } from "../api.js";
import { card, fill, h, problemBox } from "../dom.js";

export const NOISE = { name: "noise", label: "Noise", min: 0, max: 1, step: 0.05, value: 0.2 };
export const BINS = { name: "bins", label: "Bins", min: 2, max: 255, value: 24 };

/**
 * `knobs` become sliders, and `others` are the starting values of the settings that have none.
 * `draw(result, settings)` fills `panels`, and returns the figures to show beside the knobs.
 */
export function experiment({ path, title, note, knobs, others = {}, tools, panels, draw, signal }) {
  const settings = { ...Object.fromEntries(knobs.map(({ name, value }) => [name, value])), ...others };
  const figures = h("div.stack", h("p.note", "Starting the trainer…"));
  const problem = problemBox();
  const sliders = h(
    "div.fields",
    knobs.map((knob) => slider(knob, (value) => set({ [knob.name]: value }))),
  );
  const element = h("div.lab", card({ title, note }, h("div.row", tools), sliders, problem.element, figures), panels);
  let running = null;
  let isStale = false;

  /** One request is out at a time. Changes made meanwhile go into the next, so a drag builds no queue. */
  function set(changes) {
    Object.assign(settings, changes);
    isStale = true;
    running ??= catchUp();
    return running;
  }

  async function catchUp() {
    element.ariaBusy = "true";
    let wasDrawn = false;
    while (isStale) {
      isStale = wasDrawn = false;
      const query = { ...settings };
      await problem.guard(async () => {
        fill(figures, draw(await get(`playground/${path}`, { query, signal }), query));
        wasDrawn = true;
      });
    }
    element.ariaBusy = "false";
    running = null;
    return wasDrawn;
  }

  set({});
  return { element, settings, set };
}

function slider({ name, label, format = String, ...range }, onInput) {
  const shown = h("span", { "aria-hidden": "true" }, format(range.value));
  const input = h("input", { type: "range", name, ...range });
  input.addEventListener("input", () => {
    fill(shown, format(input.valueAsNumber));
    onInput(input.valueAsNumber);
  });
  return h("label.knob", label, shown, input);
}
