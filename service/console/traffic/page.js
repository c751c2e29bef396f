// Traffic: requests, latency and errors, live.

import { get, poll } from "../api.js";
import { chart, frame, line, lineTooltip, palette, xAxis, yAxis } from "../charts.js";
import { card, fill, h, pageHeading, problemBox, select, table } from "../dom.js";
import { count, milliseconds, rough } from "../format.js";
import { PERCENTILES, ratesBetween, totalsOf } from "./rates.js";

const POLL_MS = 1000;
const CHART_S = 60;
const TABLE_S = 10;
const readings = []; // They outlast a visit to another page.

export function show(page, _, signal) {
  const picker = select({ "aria-label": "Model to chart", onchange: draw }, [["", "All models"]]);
  const [overview, problem] = [h("div"), problemBox()];
  const [requests, latency, errors] = [
    chart("Requests per second", "short"),
    chart("Latency percentiles"),
    chart("Errors per second"),
  ];

  function draw() {
    const latest = readings.at(-1);
    if (!latest) return;
    const isWanted = ({ name }) => !picker.value || name === picker.value;
    const ticks = readings.slice(1).map((reading, at) => ({
      age: reading.clock_s - latest.clock_s,
      ...ratesBetween(readings[at], reading, isWanted),
    }));
    const along = (pick) => ticks.map((tick) => [tick.age, pick(tick)]);
    const area = (name, tone) => [
      line(
        name,
        along((tick) => tick[name]),
        palette[tone],
        { areaStyle: { opacity: 0.12 } },
      ),
    ];
    const percentile = (tone, at) =>
      line(
        `p${PERCENTILES[at]}`,
        along((tick) => tick.latenciesMs[at]),
        palette[tone],
        { showSymbol: true, symbolSize: 4 },
      );
    requests.draw(() => timeOption("per second", area("requests", "ember")));
    errors.draw(() => timeOption("per second", area("errors", "red")));
    latency.draw(() => timeOption("milliseconds", ["teal", "violet", "ember"].map(percentile)));

    const { scrollLeft = 0, scrollTop = 0 } = overview.firstChild ?? {};
    fill(
      overview,
      overviewOf(
        readings.find(({ clock_s }) => clock_s >= latest.clock_s - TABLE_S),
        latest,
      ),
    );
    overview.firstChild.scrollTo(scrollLeft, scrollTop);
  }

  async function refresh() {
    const reading = await get("traffic", { signal });
    const isRecent = ({ clock_s }) => clock_s < reading.clock_s && clock_s >= reading.clock_s - CHART_S - 2;
    readings.splice(0, Infinity, ...readings.filter(isRecent), reading);
    const listed = new Set([...picker.options].map(({ value }) => value));
    picker.append(
      ...reading.models.filter(({ name }) => name && !listed.has(name)).map(({ name }) => new Option(name, name)),
    );
    draw();
  }

  const latencyNote = "Inside the server, estimated from a histogram.";
  fill(
    page,
    pageHeading("Traffic", "Predictions and explanations, over all of the server's processes.", picker),
    problem.element,
    card({ title: "Requests" }, requests.element),
    h(
      "div.halves",
      card({ title: "Latency", note: latencyNote }, latency.element),
      card({ title: "Errors", note: "Requests that were refused or failed." }, errors.element),
    ),
    card({ title: "By model", note: `The last ${TABLE_S} seconds, and totals since the server started.` }, overview),
  );
  poll(refresh, POLL_MS, problem, signal);
}

function overviewOf(earlier, latest) {
  const rows = latest.models.flatMap(({ name }) => {
    const isWanted = (model) => model.name === name;
    const [rates, totals] = [ratesBetween(earlier, latest, isWanted), totalsOf(latest, isWanted)];
    if (name === null && !totals.requests) return [];
    const recent = [
      rough(rates.requests),
      rough(rates.rows),
      ...rates.latenciesMs.map(milliseconds),
      rough(rates.errors),
    ];
    return [
      [
        name === null ? h("span.note", "no known model") : h("strong", name),
        ...recent,
        count(totals.requests),
        count(totals.errors),
      ],
    ];
  });
  const headings = [
    "Requests/s",
    "Rows/s",
    ...PERCENTILES.map((each) => `p${each}`),
    "Errors/s",
    "All requests",
    "All errors",
  ];
  return rows.length
    ? table(
        ["Model", ...headings],
        rows,
        headings.map((_, at) => at + 1),
      )
    : h("p.note", "No models yet.");
}

function timeOption(unit, series) {
  const ago = (age) => (Math.round(age) ? `${Math.round(-age)} s ago` : "now");
  const isQuiet = series.every(({ data }) => data.every(([, value]) => !value));
  return {
    ...frame(series.length > 1 ? series.map(({ name }) => name) : [], { bottom: 22 }),
    tooltip: lineTooltip(ago, rough),
    xAxis: xAxis("", { min: -CHART_S, max: 0, interval: CHART_S / 3, format: ago }),
    yAxis: yAxis(unit, { min: 0, max: isQuiet ? 1 : null }),
    series,
  };
}
