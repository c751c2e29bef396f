// Leaf-wise against level-wise trees.

import { chart, palette, yAxis } from "../charts.js";
import { card, facts, fill, h } from "../dom.js";
import { count, rough } from "../format.js";
import { experiment, NOISE } from "./experiment.js";
import { featureAxis, fixedFrame, points, staircase } from "./marks.js";

const GROWTHS = [
  { key: "leafwise", title: "Leaf-wise", tone: "ember", note: "Always splits the leaf that gains most, however deep." },
  { key: "depthwise", title: "Level-wise", tone: "teal", note: "Finishes each level before it starts the next." },
];

export function growth(signal) {
  const sides = GROWTHS.map((each) => ({
    ...each,
    figures: h("div"),
    shape: chart(`The ${each.title} tree`, "short"),
    fit: chart(`The ${each.title} tree's fit`),
  }));

  function draw(result) {
    const deepest = Math.max(...sides.map(({ key }) => result[key].depth));
    for (const { key, tone, figures, shape, fit } of sides) {
      const { tree, depth, train_loss, valid_loss } = result[key];
      const losses = [
        ["Training RMSE", rough(train_loss)],
        ["Validation RMSE", rough(valid_loss)],
      ];
      fill(figures, facts([["Leaves", count(tree.leaves.length)], ["Depth", count(depth)], ...losses]));
      shape.draw(() => shapeOption(tree, deepest, palette[tone]));
      fit.draw(() => ({
        ...fixedFrame([]),
        xAxis: featureAxis(),
        yAxis: yAxis("target"),
        series: [points(result.points), staircase("tree", result[key].fit, palette[tone], { width: 2.5 })],
      }));
    }
  }

  return experiment({
    path: "growth",
    title: "Two ways to spend the same leaves",
    note:
      "Leaf-wise growth goes where the data is lively. The depth guard keeps it from chasing a few points. " +
      "Splits are numbered in the order they were made.",
    knobs: [
      { name: "leaves", label: "Leaf budget", min: 2, max: 32, value: 8 },
      { name: "max_depth", label: "Depth guard", min: 1, max: 12, value: 12 },
      NOISE,
    ],
    panels: h(
      "div.halves",
      sides.map((side) => card(side, side.figures, side.shape.element, side.fit.element)),
    ),
    draw,
    signal,
  }).element;
}

/** Both trees are drawn to the scale of the deeper one. Leaves stand side by side, and a split between its two. */
function shapeOption({ splits }, deepest, color) {
  const byId = new Map(splits.map((split) => [split.id, split]));
  const [leaves, forks, branches] = [[], [], []];
  function place(id, depth) {
    const split = byId.get(id);
    if (!split) return leaves[leaves.push([leaves.length, depth]) - 1];
    const [yes, no] = [place(split.yes, depth + 1), place(split.no, depth + 1)];
    const own = [(yes[0] + no[0]) / 2, depth];
    forks.push([...own, id + 1]);
    branches.push(yes, own, no, [no[0], null]);
    return own;
  }
  place(0, 0);
  const label = {
    show: true,
    color: palette.surface,
    fontSize: 10,
    fontWeight: 600,
    formatter: ({ value }) => String(value[2]),
  };
  const marks = { type: "scatter", silent: true, itemStyle: { opacity: 1 }, z: 3 };
  return {
    grid: { left: 58, right: 14, top: 12, bottom: 10 },
    xAxis: { show: false, min: -0.5, max: leaves.length - 0.5 },
    yAxis: yAxis("depth", { inverse: true, min: 0, max: deepest, minInterval: 1 }),
    series: [
      {
        type: "line",
        data: branches,
        color: palette.faint,
        showSymbol: false,
        silent: true,
        lineStyle: { width: 1.5 },
        z: 2,
      },
      { ...marks, data: forks, color, symbolSize: 16, label },
      { ...marks, data: leaves, color: palette.faint, symbol: "rect", symbolSize: 7 },
    ],
  };
}
