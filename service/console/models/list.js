// Every stored model.

import { badge, h, table } from "../dom.js";
import { count, moment } from "../format.js";
import { headline } from "./metrics.js";

export const noModels = () =>
  h(
    "div.card",
    h(
      "div.empty",
      h("h2", "No models yet"),
      h(
        "p",
        h("a", { href: "#/train" }, "Train one"),
        " from a table, or send a model file with ",
        h("code", "treekiln push"),
        ".",
      ),
    ),
  );

export function modelList(models) {
  const rows = models.map(({ name, task, live, latest, n_trees, metrics, created }) => [
    h("a", { href: `#/models/${name}` }, h("strong", name)),
    task,
    [badge(`version ${live}`, "green"), latest !== live && badge(`latest is ${latest}`)],
    count(n_trees),
    headline(metrics),
    moment(created),
    h("a", { href: `#/try/${name}`, "aria-label": `Try ${name}` }, "Try"),
  ]);
  return h("div.card", table(["Model", "Task", "Live", "Trees", "Score", "Created", ""], rows, [3]));
}
