// Gradient-based one-side sampling against uniform sampling.

import { chart, dots, line, lineTooltip, palette, yAxis, zip } from "../charts.js";
import { button, card, facts, h } from "../dom.js";
import { percent, rough } from "../format.js";
import { experiment } from "./experiment.js";
import { featureAxis, fixedFrame } from "./marks.js";

const SHARE = { min: 0.02, max: 0.5, step: 0.02, value: 0.1, format: percent };

export function goss(signal) {
  const [rows, curves] = [chart("The rows that GOSS keeps", "tall"), chart("Gains estimated from samples", "tall")];

  function draw(result) {
    const { gradients, weights, edges } = result;
    const where = (test) => zip(gradients.x, gradients.y).filter((_, at) => test(weights[at]));
    const [kept, drawn, dropped] = [where((w) => w === 1), where((w) => w > 1), where((w) => w === 0)];
    rows.draw(() => ({
      ...fixedFrame(["kept", "drawn", "left out"]),
      xAxis: featureAxis(),
      yAxis: yAxis("gradient"),
      series: [
        dots("left out", dropped, palette.outline, 3.5),
        dots("drawn", drawn, palette.violet, 6),
        dots("kept", kept, palette.ember, 6),
      ],
    }));
    curves.draw(() => ({
      ...fixedFrame(["all rows", "GOSS", "uniform"]),
      tooltip: lineTooltip((edge) => `Split at ${rough(edge)}`),
      xAxis: featureAxis(),
      yAxis: yAxis("gain"),
      series: [
        line("all rows", zip(edges, result.gains), palette.faint, { areaStyle: { opacity: 0.2 } }),
        line("GOSS", zip(edges, result.goss.gains), palette.ember),
        line("uniform", zip(edges, result.uniform.gains), palette.teal),
      ],
    }));
    return [
      facts([
        ["Rows used", percent((kept.length + drawn.length) / weights.length)],
        ["Weight if drawn", rough(Math.max(...weights))],
        ["GOSS error", percent(result.goss.error)],
        ["Uniform error", percent(result.uniform.error)],
      ]),
      h("p.note", `Errors of the gain: means over all edges and ${result.n_draws} draws, as a share of the best gain.`),
    ];
  }

  const lab = experiment({
    path: "goss",
    title: "Rows that are already right teach little",
    note: "GOSS keeps the largest gradients, draws from the rest and scales those up. It pays when many gradients are small, as here.",
    knobs: [
      { ...SHARE, name: "top_share", label: "Kept for their gradient" },
      { ...SHARE, name: "other_share", label: "Drawn from the rest" },
    ],
    others: { seed: 0 },
    tools: button("Draw again", () => lab.set({ seed: lab.settings.seed + 1 })),
    panels: h(
      "div.halves",
      card({ title: "The rows", note: "Their gradients after the first tree." }, rows.element),
      card({ title: "The next root's gain", note: "From one draw of each kind, of like size." }, curves.element),
    ),
    draw,
    signal,
  });
  return lab.element;
}
