// Any tree, drawn a few levels at a time.

import { get, modelPath } from "../api.js";
import { button, card, fill, h, latestOnly, onSubmit, problemBox } from "../dom.js";
import { count, number, plural, signed } from "../format.js";

const LEVELS = 4;

export function treeCard(model, reference, pageSignal) {
  const last = model.n_trees - 1;
  const picker = h("input", {
    type: "number",
    min: 0,
    max: last,
    value: 0,
    required: true,
    "aria-label": "Tree number",
  });
  const drawing = h("div.scroll.tree", { tabindex: 0, role: "group", "aria-label": "The tree" });
  const [caption, problem, nextTree] = [h("p.note", { role: "status" }), problemBox(), latestOnly(pageSignal)];

  function show() {
    if (!picker.reportValidity()) return;
    const [tree, signal] = [picker.valueAsNumber, nextTree()];
    const partFrom = (root) =>
      get(`${modelPath(reference)}/trees/${tree}`, { query: { root, levels: LEVELS }, signal });
    const unfold = (id, stub) =>
      problem.guard(async () => {
        const subtree = drawPart(await partFrom(id), id, unfold);
        stub.replaceWith(subtree);
        subtree.firstChild.focus();
      });
    problem.guard(async () => {
      const view = await partFrom(0);
      const size = plural(view.splits[0]?.n_leaves ?? 1, "leaf", "leaves");
      const isForOneClass = model.task === "multiclass" && !view.leaves.some(({ values }) => values.length > 1);
      const owner = isForOneClass ? `, for the class ${model.classes[view.output]}` : "";
      fill(caption, `Tree ${tree} has ${size}${owner}.`);
      fill(drawing, drawPart(view, (view.splits[0] ?? view.leaves[0]).id, unfold));
      drawing.scrollTo(0, (drawing.scrollHeight - drawing.clientHeight) / 2); // The root is halfway down.
    });
  }

  function step(by) {
    picker.value = ((picker.valueAsNumber || 0) + by + model.n_trees) % model.n_trees;
    show();
  }

  picker.addEventListener("change", show);
  const tools = h(
    "form.row",
    onSubmit(show),
    button("Previous", () => step(-1)),
    picker,
    button("Next", () => step(1)),
  );
  show();
  const note = `Numbered from 0 to ${count(last)}. A leaf adds its value to the raw score.`;
  return card({ title: "Trees", note, tools }, caption, problem.element, drawing);
}

function drawPart({ splits, leaves }, root, unfold) {
  const nodes = new Map([...splits, ...leaves].map((node) => [node.id, node]));
  const coverOf = ({ cover }) => (cover === null ? "" : `n = ${number(cover)}`);

  function draw(id) {
    const node = nodes.get(id);
    if (!node) return h("button.node", { onclick: ({ target }) => unfold(id, target) }, "More…");
    if (node.values) {
      const tone = node.values.length > 1 ? "plain" : node.values[0] > 0 ? "raises" : "lowers";
      return h(`div.node.${tone}`, h("strong", node.values.map(signed).join(", ")), " ", h("span.note", coverOf(node)));
    }
    const details = [coverOf(node), `missing: ${node.missing_passes ? "yes" : "no"}`].filter(Boolean).join(" · ");
    const attributes = { tabindex: -1, title: node.gain ? `gain ${number(node.gain)}` : null };
    return h(
      "div.subtree",
      h(
        "div.node.split",
        attributes,
        h("strong", node.feature),
        " ",
        h("span.test", node.test),
        h("span.note", details),
      ),
      h(
        "div.branches",
        ["yes", "no"].map((answer) => h("div.branch", h("span.answer", answer), draw(node[answer]))),
      ),
    );
  }
  return draw(root);
}
