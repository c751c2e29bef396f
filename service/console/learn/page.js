// Learn: experiments that the server's trainer computes. The browser only draws them.

import { fill, h, markCurrent, pageHeading } from "../dom.js";
import { binning } from "./binning.js";
import { boosting } from "./boosting.js";
import { bundles } from "./bundles.js";
import { goss } from "./goss.js";
import { growth } from "./growth.js";

const LESSONS = new Map([
  ["boosting", ["Boosting", boosting]],
  ["growth", ["Growth", growth]],
  ["binning", ["Histograms", binning]],
  ["goss", ["GOSS", goss]],
  ["bundles", ["Bundling", bundles]],
]);

export function show(page, wanted, signal) {
  const name = LESSONS.has(wanted) ? wanted : "boosting";
  const links = [...LESSONS].map(([each, [title]]) => h("a", { href: `#/learn/${each}` }, title));
  fill(
    page,
    pageHeading("Learn", "How boosting works, computed by the trainer that trains your models."),
    markCurrent(h("nav.tabs", { "aria-label": "Lessons" }, links), `#/learn/${name}`),
    LESSONS.get(name)[1](signal),
  );
}
