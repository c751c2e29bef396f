// A model's metrics, by the rows they were measured on.

import { table } from "../dom.js";
import { count, number } from "../format.js";

const NAMES = { n_rows: "rows", rmse: "RMSE", mae: "MAE", auc: "AUC" };
const SPLITS = { train: "Training", valid: "Validation", holdout: "Held out" };

export const metricName = (name) => NAMES[name] ?? name.replaceAll("_", " ");

export function metricsTable(bySplit) {
  const splits = Object.keys(bySplit);
  const names = new Set(splits.toReversed().flatMap((split) => Object.keys(bySplit[split])));
  const rows = [...names].map((name) => [
    metricName(name),
    ...splits.map((split) => (name === "n_rows" ? count : number)(bySplit[split][name])),
  ]);
  return table(
    ["Metric", ...splits.map((split) => SPLITS[split] ?? split)],
    rows,
    splits.map((_, at) => at + 1),
  );
}

/** The deciding metric, on unseen rows if there were any. */
export function headline(bySplit) {
  const unseen = bySplit?.valid ?? bySplit?.holdout;
  const [name, value] = Object.entries(unseen ?? bySplit?.train ?? {})[0] ?? [];
  if (!name) return number(null);
  return `${metricName(name)} ${number(value)}${unseen ? "" : " (training)"}`;
}
