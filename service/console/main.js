// Show the page that the address names: #/PAGE, or #/PAGE/ARGUMENT.

import { h, markCurrent, problemBox } from "./dom.js";
import "./theme.js";

// Each module's `show(page, argument, signal)` fills `page`. The signal ends its work when the user leaves.
const PAGES = { train: "Train", models: "Models", try: "Try", traffic: "Traffic", learn: "Learn" };
const main = document.querySelector("main");
let visit = new AbortController();

async function route() {
  const [, wanted, argument = ""] = location.hash.split("/");
  const name = Object.hasOwn(PAGES, wanted) ? wanted : "models";
  visit.abort();
  const { signal } = (visit = new AbortController());
  const page = h("div.stack");
  const problem = problemBox();
  main.replaceChildren(h("div.stack", page, problem.element));
  markCurrent(document.querySelector("nav"), `#/${name}`);
  document.title = `${PAGES[name]} · treekiln`;
  await problem.guard(async () => {
    const { show } = await import(`./${name}/page.js`);
    await show(page, decodeURIComponent(argument), signal);
  });
}

addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
// A file that misses its drop zone would otherwise replace the console.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
route();
