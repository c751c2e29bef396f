// Exclusive feature bundling.

import { chart, palette, tooltip } from "../charts.js";
import { badge, card, facts, fill, h, table } from "../dom.js";
import { count, percent, plural } from "../format.js";
import { experiment } from "./experiment.js";

const TONES = ["ember", "teal", "violet", "green", "gold", "red"];
const RADIUS = 1000; // ECharts rounds level and upright lines to whole units before it scales them.

export function bundles(signal) {
  const [graph, list] = [chart("The conflict graph, coloured by bundle", "tall"), h("div")];

  function draw(result) {
    const { names, n_set, bundles } = result;
    const rows = bundles.map(({ features, n_lost }, at) => [
      at + 1,
      h(
        "div.row",
        features.map((feature) => h("span", badge(names[feature], TONES[at]))),
      ),
      count(n_lost),
    ]);
    fill(list, table(["Column", "Features", "Values lost"], rows, [2]));
    graph.draw(() => graphOption(result));
    const lost = bundles.reduce((sum, { n_lost }) => sum + n_lost, 0);
    return facts([
      ["Features", count(names.length)],
      ["Columns", count(bundles.length)],
      ["Values lost", `${count(lost)} of ${count(n_set.reduce((sum, each) => sum + each))}`],
    ]);
  }

  const graphNote =
    "A line joins features that are set in the same rows. Coloured lines are conflicts that a bundle accepts.";
  return experiment({
    path: "bundles",
    title: "Features that are never set together can share a column",
    note: "Exclusive feature bundling colours the conflict graph greedily. Accepting some conflicts saves columns, and loses values.",
    knobs: [{ name: "max_conflict", label: "max_conflict", min: 0, max: 0.25, step: 0.005, value: 0, format: percent }],
    panels: h(
      "div.halves",
      card({ title: "The conflict graph", note: graphNote }, graph.element),
      card({ title: "The bundles", note: "Each column costs one histogram update per row." }, list),
    ),
    draw,
    signal,
  }).element;
}

function graphOption({ names, n_set, conflicts, bundles }) {
  const bundleOf = (feature) => bundles.findIndex(({ features }) => features.includes(feature));
  const colorOf = (feature) => palette[TONES[bundleOf(feature)]];
  const data = names.map((name, at) => {
    const angle = (2 * Math.PI * (at + 0.5)) / names.length;
    const label = { show: true, color: palette.text, position: Math.cos(angle) > -0.1 ? "top" : "bottom" };
    const place = {
      x: RADIUS * Math.sin(angle),
      y: -RADIUS * Math.cos(angle),
      symbolSize: 10 + 1.6 * Math.sqrt(n_set[at]),
    };
    return { name, ...place, label, itemStyle: { color: colorOf(at) } };
  });
  const links = conflicts.map(({ features: [source, target], n_rows }) => {
    const style =
      bundleOf(source) === bundleOf(target) ? { color: colorOf(source), opacity: 1 } : { color: palette.outline };
    return { source, target, lineStyle: { width: 0.5 + Math.sqrt(n_rows) / 2, ...style } };
  });
  return {
    tooltip: tooltip("item", ({ dataType, dataIndex: at }) =>
      dataType === "node"
        ? [names[at], ["set in", plural(n_set[at], "row")]]
        : [
            conflicts[at].features.map((each) => names[each]).join(" and "),
            ["both set in", plural(conflicts[at].n_rows, "row")],
          ],
    ),
    series: { type: "graph", data, links, top: 44, bottom: 44, left: 36, right: 36, preserveAspect: true },
  };
}
