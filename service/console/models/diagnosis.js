// A classifier's reliability diagram, or a regressor's residual plot.

import { modelPath, request } from "../api.js";
import { chart, frame, line, palette, tooltip, xAxis, yAxis } from "../charts.js";
import { card, dropZone, field, fill, h, latestOnly, problemBox } from "../dom.js";
import { count, number, percent, plural } from "../format.js";
import { headOf, trainingFiles } from "../uploads.js";
import { headline } from "./metrics.js";

export function diagnosisCard(model, reference, pageSignal) {
  const title = model.classes ? "Reliability" : "Residuals";
  if (model.task === "ranking")
    return card({ title }, h("p.empty", "A ranker's scores only order rows, so it has none."));
  const plot = chart(model.classes ? "Observed frequency by predicted probability" : "Residuals by prediction");
  const [source, problem, nextFile] = [h("p.note"), problemBox(), latestOnly(pageSignal)];
  const idle = h("p.empty", "This plot needs rows with their labels, best ones that the model has not seen.");
  const target = model.target ? null : h("input");

  function draw({ reliability, residuals }, origin) {
    [idle.hidden, plot.element.hidden] = [true, false];
    plot.draw(() => (reliability ? reliabilityOption(reliability) : residualOption(residuals)));
    fill(source, origin);
  }

  const check = (file, caveat = "") =>
    problem.guard(async () => {
      const options = {
        signal: nextFile(),
        query: target?.value ? { target: target.value } : {},
        file: await headOf(file),
      };
      const reply = await request("POST", `${modelPath(reference)}/diagnosis`, options);
      draw(reply, `On ${plural(reply.n_rows, "row")} of ${file.name}: ${headline({ valid: reply.metrics })}.${caveat}`);
    });

  plot.element.hidden = true;
  if (model.diagnosis) draw(model.diagnosis, `On ${plural(model.diagnosis.n_rows, "row")} that training held out.`);
  else if (trainingFiles.has(reference))
    check(trainingFiles.get(reference), " It was trained on them, so this flatters it.");
  const note = model.classes
    ? "On the diagonal, a probability means what it says."
    : "Target minus prediction. A good model stays level around zero.";
  const zone = dropZone("Drop a labelled table, or choose one", null, check);
  return card(
    { title, note },
    idle,
    plot.element,
    source,
    problem.element,
    target && field("Column of labels", target),
    zone,
  );
}

function reliabilityOption(bins) {
  const largest = Math.max(...bins.map(({ share }) => share));
  const data = bins.map(({ predicted, observed, share }) => ({
    value: [predicted, observed],
    symbolSize: 6 + 10 * Math.sqrt(share / largest),
  }));
  const range = { min: 0, max: 1, interval: 0.25, format: percent };
  return {
    ...frame([], { right: 20 }),
    tooltip: tooltip("item", ({ dataIndex }) => {
      const { n_rows, predicted, observed } = bins[dataIndex];
      return [plural(n_rows, "row"), ["predicted", percent(predicted)], ["observed", percent(observed)]];
    }),
    xAxis: xAxis("predicted probability", range),
    yAxis: yAxis("observed frequency", range),
    series: [
      line(
        "ideal",
        [
          [0, 0],
          [1, 1],
        ],
        palette.faint,
        { width: 1, dash: "dashed", silent: true },
      ),
      line("model", data, palette.ember, { showSymbol: true }),
    ],
  };
}

function residualOption(bands) {
  const along = (key) => bands.map((band) => [band.predicted, band[key]]);
  const outer = "10th and 90th percentile";
  return {
    ...frame(["median", outer]),
    tooltip: tooltip("axis", ([{ dataIndex }]) => {
      const { n_rows, predicted, low, median, high } = bands[dataIndex];
      const quantiles = [
        ["90th percentile", high],
        ["median", median],
        ["10th percentile", low],
      ];
      return [
        `${count(n_rows)} rows near ${number(predicted)}`,
        ...quantiles.map(([name, value]) => [name, number(value)]),
      ];
    }),
    xAxis: xAxis("prediction", { scale: true }),
    yAxis: yAxis("residual"),
    series: [
      line("median", along("median"), palette.ember, { showSymbol: true, symbolSize: 6 }),
      ...["low", "high"].map((key) =>
        line(outer, along(key), palette.teal, { width: 1, areaStyle: { opacity: 0.12 } }),
      ),
    ],
  };
}
