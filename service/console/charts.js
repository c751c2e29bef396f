// ECharts, in the console's colours.

import { h } from "./dom.js";
import { number } from "./format.js";
import { palette, themes } from "./theme.js";
import { init } from "./vendor/echarts.esm.min.js";

export { palette };
export const { fontFamily } = getComputedStyle(document.body);

/** `draw` takes a function that gives ECharts' option, so that another theme or width can draw it again. */
export function chart(description, size) {
  const element = h(size ? `div.chart.${size}` : "div.chart", { role: "img", "aria-label": description });
  let instance = null;
  let optionOf = null;
  function render() {
    if (!optionOf || !element.clientWidth) return;
    instance ??= init(element);
    const common = { animation: false, textStyle: { fontFamily, color: palette.muted } };
    const option = optionOf(element.clientWidth);
    // A series that keeps its id keeps its shapes, which is far quicker than making them again.
    const series = [option.series].flat().map((each, at) => ({ id: `${at} ${each.name}`, ...each }));
    instance.setOption({ ...common, ...option, series }, { replaceMerge: ["series"] });
  }
  const observer = new ResizeObserver(() => {
    if (element.isConnected) {
      themes.addEventListener("change", render);
      instance?.resize();
      render();
    } else {
      themes.removeEventListener("change", render);
      instance?.dispose();
      instance = null;
    }
  });
  observer.observe(element);
  return {
    element,
    draw(option) {
      optionOf = option;
      render();
    },
  };
}

const axisStyle = (format) => ({
  type: "value",
  nameLocation: "middle",
  nameTextStyle: { color: palette.muted },
  axisLabel: { color: palette.muted, formatter: format, hideOverlap: true },
  axisLine: { onZero: false, lineStyle: { color: palette.outline } },
  axisTick: { show: false },
  splitLine: { lineStyle: { color: palette.line } },
});

export const xAxis = (name, { format = number, ...more } = {}) => ({
  ...axisStyle(format),
  name,
  nameGap: 26,
  splitLine: { show: false },
  ...more,
});

export const yAxis = (name, { format = number, ...more } = {}) => ({
  ...axisStyle(format),
  name,
  nameGap: 42,
  axisLine: { show: false },
  splitNumber: 4,
  ...more,
});

/** Names down the side, from the top. */
export const nameAxis = (names, chartWidth) => ({
  type: "category",
  data: names,
  inverse: true,
  axisLine: { show: false },
  axisTick: { show: false },
  axisLabel: { color: palette.text, interval: 0, width: 0.4 * chartWidth, overflow: "truncate" },
});

/** Margins for two named axes, and a legend of these series. */
export const frame = (legend, margins = {}) => ({
  grid: { left: 58, right: 14, top: legend.length ? 34 : 12, bottom: 42, ...margins },
  legend: {
    data: legend,
    top: 0,
    left: 0,
    padding: 2,
    icon: "circle",
    itemWidth: 9,
    itemHeight: 9,
    selectedMode: false,
    textStyle: { color: palette.muted },
  },
});

/** `describe` turns ECharts' parameters into [title, ...[label, value]]. Built from elements, they stay text. */
export const tooltip = (trigger, describe) => ({
  trigger,
  confine: true,
  transitionDuration: 0,
  backgroundColor: palette.surface,
  borderColor: palette.outline,
  textStyle: { color: palette.text },
  formatter(parameters) {
    const [title, ...rows] = describe(parameters);
    return h(
      "div.tooltip",
      h("strong", title),
      rows.flat().map((text) => h("span", text)),
    );
  },
});

/** Every line's value at the pointer. */
export const lineTooltip = (titleOf, format = number) =>
  tooltip("axis", (lines) => [
    titleOf(lines[0].axisValue),
    ...lines.map(({ seriesName, value }) => [seriesName, format(value[1])]),
  ]);

export const zip = (xs, ys) => xs.map((x, at) => [x, ys[at]]);

export const line = (name, data, color, { width = 2, dash = "solid", opacity = 1, ...more } = {}) => ({
  type: "line",
  name,
  data,
  color,
  symbol: "circle",
  showSymbol: data.length === 1,
  lineStyle: { width, type: dash, opacity },
  emphasis: { disabled: true },
  z: 3,
  ...more,
});

/** They are drawn as one shape, which is many times quicker than one each. */
export const dots = (name, data, color, symbolSize = 4) => ({
  type: "scatter",
  name,
  data,
  color,
  symbolSize,
  large: true,
  largeThreshold: 1,
  silent: true,
});
