// Boosting, a tree at a time.

import { chart, line, lineTooltip, palette, xAxis, yAxis, zip } from "../charts.js";
import { button, card, facts, h } from "../dom.js";
import { count, number, rough } from "../format.js";
import { BINS, experiment, NOISE } from "./experiment.js";
import { featureAxis, fixedFrame, points, ruleAxis, rules, staircase, winnerDot } from "./marks.js";

const MAX_TREES = 60;
const RUN_MS = 120;
const PANELS = [
  ["1 · The ensemble", "Trees split only at bin edges: a staircase.", ensembleOption],
  ["2 · The residuals", "What is still wrong, and the next step towards it.", residualOption],
  ["3 · The next root", "Gradients summed per bin. The best edge wins.", rootOption],
  ["4 · The loss", "If only training improves, the trees learn noise.", lossOption],
];

export function boosting(signal) {
  const charts = PANELS.map(([title]) => chart(title, "medium"));
  const add = h("button.primary", { onclick: addTree }, "Add a tree");
  const run = button("Run", () => (currentRun ? pause() : keepAdding()));
  let currentRun = null;

  function addTree() {
    return lab.set({ trees: Math.min(lab.settings.trees + 1, MAX_TREES) });
  }

  function pause() {
    [currentRun, run.textContent] = [null, "Run"];
  }

  async function keepAdding() {
    const own = (currentRun = Symbol());
    run.textContent = "Pause";
    if (lab.settings.trees === MAX_TREES) lab.settings.trees = 0;
    while (currentRun === own) {
      const [wasDrawn] = await Promise.all([addTree(), new Promise((resolve) => setTimeout(resolve, RUN_MS))]);
      if (currentRun === own && (!wasDrawn || lab.settings.trees === MAX_TREES)) pause();
    }
  }

  function reset() {
    pause();
    lab.set({ trees: 0 });
  }

  function draw(result, { trees }) {
    PANELS.forEach(([, , optionOf], at) => charts[at].draw(() => optionOf(result)));
    add.ariaDisabled = String(trees === MAX_TREES);
    const { winner } = result.next_root;
    return facts([
      ["Trees", count(trees)],
      ["Next split", winner ? `≤ ${rough(winner.threshold)}` : "none gains"],
      ["Training RMSE", rough(result.train_loss.at(-1))],
      ["Validation RMSE", rough(result.valid_loss.at(-1))],
    ]);
  }

  const lab = experiment({
    path: "boosting",
    title: "Each tree corrects the ones before it",
    note: "Moving a slider grows the same number of trees again.",
    knobs: [
      BINS,
      { name: "learning_rate", label: "Learning rate", min: 0.05, max: 1, step: 0.05, value: 0.3 },
      { name: "depth", label: "Depth", min: 1, max: 5, value: 2 },
      NOISE,
    ],
    others: { trees: 0 },
    tools: [add, run, button("Reset", reset)],
    panels: h(
      "div.halves",
      PANELS.map(([title, note], at) => card({ title, note }, charts[at].element)),
    ),
    draw,
    signal,
  });
  return lab.element;
}

const nextSplit = ({ next_root: { winner } }, axis) =>
  rules("next split", winner ? [winner.threshold] : [], palette.violet, axis, { dash: "dashed", width: 1.5 });

function ensembleOption(result) {
  return {
    ...fixedFrame(["bin edges", "ensemble", "next split"]),
    xAxis: featureAxis(),
    yAxis: [yAxis("target", { splitLine: { show: false } }), ruleAxis],
    series: [
      rules("bin edges", result.ensemble.edges, palette.outline, 1, { opacity: 0.45, z: 1 }),
      points(result.points),
      staircase("ensemble", result.ensemble, palette.ember, { width: 2.5 }),
      nextSplit(result, 1),
    ],
  };
}

function residualOption(result) {
  return {
    ...fixedFrame(["residuals", "next tree", "next split"]),
    xAxis: featureAxis(),
    yAxis: [yAxis("residual"), ruleAxis],
    series: [
      points({ x: result.points.x, y: result.residuals }, "residuals"),
      staircase("next tree", result.next_tree, palette.teal, { width: 2.5 }),
      nextSplit(result, 1),
    ],
  };
}

function rootOption(result) {
  const { edges, gradients, gains, winner } = result.next_root;
  return {
    ...fixedFrame(["gradient sum", "gain", "next split"], { right: 54 }),
    xAxis: featureAxis(),
    yAxis: [yAxis("gradient sum"), yAxis("gain", { min: 0, nameGap: 38, splitLine: { show: false } }), ruleAxis],
    series: [
      staircase("gradient sum", { edges, levels: gradients }, palette.teal, { width: 1, areaStyle: { opacity: 0.3 } }),
      line("gain", zip(edges, gains), palette.ember, { yAxisIndex: 1 }),
      nextSplit(result, 2),
      winnerDot("winner", winner, palette.violet, { yAxisIndex: 1 }),
    ],
  };
}

function lossOption({ train_loss, valid_loss }) {
  const byRound = (losses) => losses.map((loss, round) => [round, loss]);
  return {
    ...fixedFrame(["training", "validation"]),
    tooltip: lineTooltip((round) => `After round ${round}`, number),
    xAxis: xAxis("round", { min: 0, max: 10 * Math.max(1, Math.ceil((train_loss.length - 1) / 10)), minInterval: 1 }),
    yAxis: yAxis("RMSE", { min: 0 }),
    series: [
      line("training", byRound(train_loss), palette.teal),
      line("validation", byRound(valid_loss), palette.ember, { dash: "dashed" }),
    ],
  };
}
