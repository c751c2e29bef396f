// A field for each column of a model's schema.

import { field, fill, h, select } from "../dom.js";

const MAX_CHOICES = 200;
const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?$/i;

export function rowFields({ features }) {
  const entries = features.map((feature, position) => {
    const problem = h("span.problem", { role: "alert", id: `problem-${position}` });
    const [control, suggestions] = controlFor(feature, position);
    control.setAttribute("aria-label", feature.name);
    control.setAttribute("aria-describedby", problem.id);
    return { feature, control, problem, element: field(feature.name, control, suggestions, problem) };
  });
  return {
    element: h(
      "div.fields",
      entries.map(({ element }) => element),
    ),
    row: () =>
      Object.fromEntries(entries.map(({ feature, control }) => [feature.name, valueOf(feature, control.value)])),
    /** Show the error at the field that it names, and return whether there is one. */
    blame(error) {
      const blamed = entries.find(({ feature }) => feature.name === error?.field);
      for (const entry of entries) {
        fill(entry.problem, entry === blamed && error.message);
        entry.control.ariaInvalid = entry === blamed ? "true" : null;
      }
      blamed?.control.focus();
      return Boolean(blamed);
    },
  };
}

function controlFor({ kind, categories = [] }, position) {
  if (categories.length > MAX_CHOICES) {
    const list = h(
      "datalist",
      { id: `categories-${position}` },
      categories.map((value) => h("option", { value })),
    );
    return [h("input", { list: list.id, placeholder: kind }), list];
  }
  if (categories.length) return [select({}, [["", "(missing)"], ...categories.map((name) => [name, name])], "")];
  return [h("input", { placeholder: kind === "date" ? "2024-01-31" : kind, autocomplete: "off" })];
}

/** Text that is no number goes as it is, so that the server can say what is wrong with it. */
function valueOf({ kind }, text) {
  if (text === "") return null;
  return kind === "number" && DECIMAL.test(text.trim()) ? Number(text) : text;
}
