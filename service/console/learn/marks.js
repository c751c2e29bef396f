// What the lessons draw along the one feature, which runs from 0 to 1.

import { dots, frame, line, palette, xAxis, zip } from "../charts.js";

/** The lessons' labels are short, so ECharts need not measure them on every move of a slider. */
export const fixedFrame = (legend, margins) => frame(legend, { outerBoundsMode: "none", ...margins });
export const featureAxis = () => xAxis("feature", { min: 0, max: 1 });
export const points = ({ x, y }, name = "points") => dots(name, zip(x, y), palette.faint);

export function staircase(name, { edges, levels }, color, style = {}) {
  return line(name, zip([0, ...edges, 1], [...levels, levels.at(-1)]), color, { step: "end", ...style });
}

/** Upright lines at these values, as one series. It needs `ruleAxis` as its y-axis number `yAxisIndex`. */
export function rules(name, values, color, yAxisIndex, style = {}) {
  const data = values.flatMap((x) => [
    [x, 0],
    [x, 1],
    [x, null],
  ]);
  return line(name, data, color, { width: 1, yAxisIndex, silent: true, tooltip: { show: false }, ...style });
}

export const ruleAxis = { show: false, min: 0, max: 1 };

export function winnerDot(name, winner, color, more = {}) {
  const data = winner ? [[winner.threshold, winner.gain]] : [];
  return { type: "scatter", name, data, color, symbolSize: 11, itemStyle: { opacity: 1 }, silent: true, z: 4, ...more };
}
