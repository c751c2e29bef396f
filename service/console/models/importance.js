// Which columns the trees rely on.

import { chart, nameAxis, palette, tooltip, xAxis } from "../charts.js";
import { card } from "../dom.js";
import { count, number, percent } from "../format.js";

const MAX_BARS = 15;

export function importanceCard({ features }) {
  const measure = features.some(({ gain }) => gain > 0) ? "gain" : "splits"; // Some formats keep no gains.
  const total = features.reduce((sum, each) => sum + each[measure], 0) || 1;
  const top = features.toSorted((a, b) => b[measure] - a[measure]).slice(0, MAX_BARS);
  const shares = top.map((each) => each[measure] / total);
  const spoken = top.map(({ name }, at) => `${name} ${percent(shares[at])}`).join(", ");
  const bars = chart(`Feature importance: ${spoken}`, top.length > 10 && "tall");
  bars.element.style.flexGrow = 1;
  bars.draw((width) => ({
    grid: { left: 0, right: 48, top: 4, bottom: 24 },
    tooltip: tooltip("item", ({ dataIndex }) => {
      const { name, gain, splits } = top[dataIndex];
      return [name, ["gain", number(gain)], ["splits", count(splits)]];
    }),
    xAxis: xAxis("", { format: percent }),
    yAxis: nameAxis(
      top.map(({ name }) => name),
      width,
    ),
    series: {
      type: "bar",
      data: shares,
      color: palette.ember,
      barMaxWidth: 22,
      itemStyle: { borderRadius: 3 },
      label: { show: true, position: "right", color: palette.muted, formatter: ({ value }) => percent(value) },
    },
  }));
  const scope = features.length > top.length ? `, for the top ${top.length} of ${count(features.length)}` : "";
  return card({ title: "Feature importance", note: `Each column's share of the ${measure}${scope}.` }, bars.element);
}
