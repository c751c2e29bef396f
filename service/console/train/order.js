// The form that turns a table into a training request.

import { badge, field, h, onSubmit, problemBox, select, table } from "../dom.js";
import { count } from "../format.js";

const KIND_TONES = { number: "teal", category: "violet", date: "gold" };

/** `columns` come from the preview, if there is one. `start(file, query)` sends the request. */
export function orderForm(file, columns, start) {
  const categorical = new Set();
  const choices = columns?.map(({ name }) => [name, name]);
  const target = choices ? select({}, choices, likelyTarget(columns)) : h("input", { required: true });
  const name = h("input", { required: true, value: suggestedName(file.name), spellcheck: "false" });
  const parameters = h("input", { placeholder: "learning_rate=0.05 max_leaves=63", spellcheck: "false" });
  const promote = h("input", { type: "checkbox" });
  const submit = h("button.primary", "Train");
  const problem = problemBox();

  async function send() {
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true"; // Disabling it outright would drop the keyboard's focus.
    await problem.guard(() =>
      start(file, [
        ["name", name.value.trim()],
        ["target", target.value],
        ["promote", promote.checked],
        ...[...categorical].filter((column) => column !== target.value).map((column) => ["categorical", column]),
        ...parsed(parameters.value),
      ]),
    );
    submit.ariaDisabled = null;
  }

  return h(
    "form.stack",
    onSubmit(send),
    columns &&
      table(
        ["Column", "Read as", "Category", "Examples"],
        columns.map((each) => columnRow(each, categorical)),
      ),
    h("div.fields", field("Target", target), field("Model name", name)),
    field("Parameters (optional)", parameters),
    problem.element,
    h("div.row", submit, h("label.note", promote, " Make it live, even if the name has a live version")),
  );
}

function columnRow({ name, kind, problem, n_categories, n_empty, examples }, categorical) {
  const onchange = ({ target }) => (target.checked ? categorical.add(name) : categorical.delete(name));
  const isCategory = kind === "category";
  const box = {
    type: "checkbox",
    "aria-label": `Read ${name} as categories`,
    checked: isCategory,
    disabled: isCategory,
  };
  const remarks = [
    isCategory && (n_categories ? `${count(n_categories)} values` : "unused"),
    n_empty && `${count(n_empty)} empty`,
  ];
  return [
    name,
    [badge(kind ?? "unreadable", KIND_TONES[kind] ?? "red"), " ", h("span.note", remarks.filter(Boolean).join(", "))],
    h("input", { ...box, onchange }),
    problem ? h("span.problem", problem) : h("span.note.clipped", examples.join(", ")),
  ];
}

const likelyTarget = (columns) => (columns.find(({ name }) => /^(label|target|y)$/i.test(name)) ?? columns.at(-1)).name;

function suggestedName(fileName) {
  const stem = fileName.split(".")[0].replace(/[^\w-]+/g, "-");
  return stem.replace(/^[-_]+|-+$/g, "").slice(0, 100) || "model";
}

/** A value runs up to the next name, so it may hold spaces. */
function parsed(text) {
  return text
    .trim()
    .split(/\s+(?=\w+=)/)
    .filter(Boolean)
    .map((setting) => {
      const [, name, value] = setting.match(/^(\w+)=(.*)$/) ?? [];
      if (!name) throw new Error(`The parameter “${setting}” has no value. Write it as name=value.`);
      return [name, value];
    });
}
