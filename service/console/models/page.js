// Models: the list, or all about one version.

import { get, modelPath } from "../api.js";
import { card, facts, fill, h, pageHeading, sentences, table } from "../dom.js";
import { bytes, count } from "../format.js";
import { diagnosisCard } from "./diagnosis.js";
import { importanceCard } from "./importance.js";
import { modelList, noModels } from "./list.js";
import { metricsTable } from "./metrics.js";
import { treeCard } from "./tree.js";
import { versionsCard } from "./versions.js";

export async function show(page, reference, signal) {
  if (!reference) {
    fill(page, pageHeading("Models", "What this server answers with."));
    const { models } = await get("models", { signal });
    return page.append(models.length ? modelList(models) : noModels());
  }
  const model = await get(modelPath(reference), { signal });
  const exact = `${model.name}:${model.version}`; // An alias may move while the page is open.
  const origin = model.source === "treekiln" ? "" : `, imported from ${model.source}`;
  const about = `Version ${model.version}${model.target ? `, predicts ${model.target}` : ""}${origin}`;
  const sizes = facts([
    ["Task", model.task],
    model.classes && ["Classes", count(model.classes.length)],
    ["Features", count(model.features.length)],
    ["Trees", count(model.n_trees)],
    ["Leaves", count(model.n_leaves)],
  ]);
  const metrics = model.metrics ? metricsTable(model.metrics) : h("p.empty", "An imported model brings no metrics.");
  fill(
    page,
    pageHeading(model.name, about, h("a.button.primary", { href: `#/try/${exact}` }, "Try it")),
    h("div.card", sizes),
    versionsCard(model, exact, signal),
    h("div.halves", importanceCard(model), diagnosisCard(model, exact, signal)),
    h("div.halves", card({ title: "Metrics" }, metrics), engineCard(model.engine)),
    model.report?.length > 0 && card({ title: "What training inferred" }, sentences(model.report)),
    model.n_trees > 0 && treeCard(model, exact, signal),
  );
}

function engineCard({ one_row, batch, batch_from_rows, table_bytes, unfit }) {
  return card(
    { title: "Engine", note: "The compiler picks the quickest that fits, for each batch size." },
    facts([
      ["One row", one_row],
      ["Large batches", batch],
      batch_from_rows > 1 && ["From", `${count(batch_from_rows)} rows`],
    ]),
    table(
      ["Engine", "Size of its tables"],
      Object.entries(table_bytes).map(([name, size]) => [name, bytes(size)]),
      [1],
    ),
    Object.entries(unfit).map(([name, reason]) => h("p.note", h("strong", name), ` does not fit: ${reason}.`)),
  );
}
