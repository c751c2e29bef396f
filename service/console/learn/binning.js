// Histogram against exact split search.

import { chart, line, palette, yAxis, zip } from "../charts.js";
import { card, facts } from "../dom.js";
import { count, percent, rough } from "../format.js";
import { BINS, experiment, NOISE } from "./experiment.js";
import { featureAxis, fixedFrame, winnerDot } from "./marks.js";

export function binning(signal) {
  const plot = chart("Gain by threshold, for histogram and exact search", "tall");

  function draw({ histogram, exact }) {
    plot.draw(() => ({
      ...fixedFrame(["exact", "histogram"]),
      xAxis: featureAxis(),
      yAxis: yAxis("gain"),
      series: [
        line("exact", zip(exact.edges, exact.gains), palette.teal, { areaStyle: { opacity: 0.1 } }),
        line("histogram", zip(histogram.edges, histogram.gains), palette.ember, {
          showSymbol: histogram.edges.length < 100,
          symbolSize: 6,
          width: 1.5,
        }),
        winnerDot("exact winner", exact.winner, palette.teal, { symbolSize: 18 }),
        winnerDot("histogram winner", histogram.winner, palette.ember, { symbolSize: 12 }),
      ],
    }));
    return facts([
      ["Thresholds tried", `${count(histogram.edges.length)} of ${count(exact.edges.length)}`],
      ["Gain kept", percent((histogram.winner?.gain ?? 0) / exact.winner.gain)],
      ["Histogram split", rough(histogram.winner?.threshold)],
      ["Exact split", rough(exact.winner.threshold)],
    ]);
  }

  return experiment({
    path: "binning",
    title: "Few thresholds find most of the gain",
    note: "Exact search tries a split between every two values. A histogram tries only its bins' edges.",
    knobs: [BINS, NOISE],
    panels: card(
      { title: "The first root's gain", note: "The large dots are the splits that the trainer took." },
      plot.element,
    ),
    draw,
    signal,
  }).element;
}
