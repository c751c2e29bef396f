// SHAP values as steps from the model's average to this row's raw score.

import { request } from "../api.js";
import { chart, fontFamily, nameAxis, palette, tooltip, xAxis } from "../charts.js";
import { card, problemBox, select } from "../dom.js";
import { number, signed } from "../format.js";

const MAX_STEPS = 12;
const STEP_REM = 2.1;

export function waterfallPanel({ task, classes }) {
  const [plot, problem] = [chart(""), problemBox()];
  const choices = task === "multiclass" ? classes.map((label, at) => [at, `class ${label}`]) : [];
  const picker = select({ "aria-label": "Class to explain", hidden: !choices.length, onchange: draw }, choices);
  let explanation = null;

  function draw() {
    const steps = stepsOf(explanation, Number(picker.value));
    plot.element.style.height = `${3 + STEP_REM * steps.length}rem`;
    plot.element.ariaLabel = `SHAP waterfall: ${steps.map(({ name, text }) => `${name}: ${text}`).join("; ")}`;
    plot.draw((width) => waterfallOption(steps, width));
  }

  const explain = (options, output) =>
    problem.guard(async () => {
      element.hidden = false;
      try {
        [explanation] = (await request("POST", "explain", options)).explanations;
      } catch (error) {
        plot.element.hidden = !options.signal.aborted;
        throw error;
      }
      plot.element.hidden = false;
      picker.value = output;
      draw();
    });

  const unit = task === "binary" ? `the raw score for ${classes[1]}, before it becomes a probability` : "the raw score";
  const note = `Exact SHAP values. They add up to ${unit}.`;
  const element = card({ title: "Why", note, tools: picker }, problem.element, plot.element);
  element.hidden = true;
  return { element, explain };
}

function stepsOf({ shap, bias, values }, output) {
  const own = (value) => (Array.isArray(value) ? value[output] : value);
  const moves = Object.entries(shap)
    .map(([name, value]) => [`${name} = ${String(values[name] ?? "missing").replace(/T00:00:00$/, "")}`, own(value)])
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  if (moves.length > MAX_STEPS) {
    const rest = moves.splice(MAX_STEPS - 1);
    moves.push([`${rest.length} other features`, rest.reduce((sum, [, value]) => sum + value, 0)]);
  }
  let score = own(bias);
  const mark = (name) => ({ name, from: score, to: score, text: number(score), tone: "text" });
  const step = ([name, move]) => ({
    name,
    from: score,
    to: (score += move),
    text: signed(move),
    tone: move > 0 ? "ember" : "teal",
  });
  return [mark("Average"), ...moves.map(step), mark("This row")];
}

function waterfallOption(steps, width) {
  function renderItem({ dataIndex: at }, { coord, size }) {
    const { from, to, text, tone } = steps[at];
    const [[start, y], [end], pitch] = [coord([from, at]), coord([to, at]), size([0, 1])[1]];
    const shape = {
      x: Math.min(start, end) - 1,
      y: y - 0.3 * pitch,
      width: Math.abs(end - start) + 2,
      height: 0.6 * pitch,
      r: 2,
    };
    const label = { text, x: Math.max(start, end) + 7, y, verticalAlign: "middle", fill: palette[tone], fontFamily };
    const link = { x1: end, x2: end, y1: y, y2: at < steps.length - 1 ? y + pitch : y };
    const children = [
      { type: "line", shape: link, style: { stroke: palette.outline } },
      { type: "rect", shape, style: { fill: palette[tone] } },
      { type: "text", style: label },
    ];
    return { type: "group", children };
  }
  return {
    grid: { left: 0, right: 62, top: 0, bottom: 42 },
    tooltip: tooltip("item", ({ dataIndex }) => [steps[dataIndex].name, ["score so far", number(steps[dataIndex].to)]]),
    xAxis: xAxis("raw score", { scale: true, boundaryGap: ["2%", 0] }),
    yAxis: nameAxis(
      steps.map(({ name }) => name),
      width,
    ),
    series: {
      type: "custom",
      renderItem,
      encode: { x: [0, 1], y: 2 },
      data: steps.map(({ from, to }, at) => [from, to, at]),
    },
  };
}
