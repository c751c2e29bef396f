// Train: choose a table, check its columns, and follow the job.

import { get, request } from "../api.js";
import { badge, card, dropZone, fill, h, latestOnly, pageHeading, problemBox, table } from "../dom.js";
import { bytes, moment, plural } from "../format.js";
import { headOf } from "../uploads.js";
import { jobPanel, STATE_TONES } from "./job.js";
import { orderForm } from "./order.js";

const RECENT_JOBS = 8;

export async function show(page, jobId, signal) {
  const [order, recent] = [h("div.stack"), h("div.stack")];
  const [fileProblem, listProblem] = [problemBox(), problemBox()];
  const job = jobPanel(listJobs, signal);
  const nextFile = latestOnly(signal);

  async function choose(file) {
    const signal = nextFile();
    fill(order, h("p.note", `Reading ${file.name}…`));
    fileProblem.clear();
    let preview = null;
    try {
      preview = await request("POST", "tables/preview", { file: await headOf(file), signal });
    } catch (error) {
      if (signal.aborted) return;
      // The form comes all the same: training has a higher limit, and a parameter may say how to read the file.
      const isTooLarge = error.code === "too_large";
      fileProblem.show(isTooLarge ? new Error("This file is too large to preview. Type the target's name.") : error);
    }
    const seen = preview && `${plural(preview.columns.length, "column")}, judged by ${plural(preview.n_rows, "row")}`;
    const about = h("p", h("strong", file.name), " ", h("span.note", bytes(file.size), seen && ` · ${seen}`));
    fill(order, about, orderForm(file, preview?.columns, job.start));
  }

  function listJobs() {
    return listProblem.guard(async () => {
      const { jobs } = await get("train", { signal });
      const rows = jobs
        .slice(0, RECENT_JOBS)
        .map(({ id, name, version, state, created }) => [
          h("a", { href: `#/train/${id}` }, version ? `${name}:${version}` : name),
          badge(state, STATE_TONES[state]),
          moment(created),
        ]);
      fill(recent, rows.length ? table(["Model", "State", "Sent"], rows) : h("p.note", "None yet."));
    });
  }

  const zone = dropZone("Drop a table here, or choose one", "CSV, Excel, Parquet, Arrow, JSON Lines or LIBSVM", choose);
  fill(
    page,
    pageHeading("Train", "From a table to a served model. What you leave unset is chosen from the data."),
    h(
      "div.halves",
      h("div.stack", card({ title: "Table" }, zone, fileProblem.element, order)),
      h("div.stack", job.element, card({ title: "Recent jobs" }, recent, listProblem.element)),
    ),
  );
  if (jobId) job.follow(jobId);
  await listJobs();
}
