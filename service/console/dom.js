// The elements that pages are built from. Strings only ever become text nodes, so no name can be read as markup.

const isAttributes = (value) => value?.constructor === Object;
const shown = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("a.button", { href, onclick }, "Text", child, [more]). Null and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(isAttributes(children[0]) ? children.shift() : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...shown(children));
  return element;
}

const heading = (level, title, note, tools) =>
  h("div.heading", h("div", h(level, title), h("p.note", note)), h("div.row", tools));

export const pageHeading = (title, note, ...tools) => heading("h1", title, note, tools);

export const card = ({ title, note, tools }, ...content) =>
  h("section.card", { "aria-label": title }, heading("h2", title, note, tools), content);

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const button = (text, onclick) => h("button", { type: "button", onclick }, text);
export const field = (label, control, ...after) => h("label.field", label, control, after);
export const sentences = (lines) =>
  lines?.length > 0 &&
  h(
    "ul",
    lines.map((line) => h("li", line)),
  );

export const facts = (pairs) =>
  h("dl.facts", shown(pairs.map((pair) => pair && h("div", h("dt", pair[0]), h("dd", pair[1])))));

/** `choices` are [value, text] pairs. */
export const select = (attributes, choices, chosen) =>
  h(
    "select",
    attributes,
    choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

/** The columns whose positions are in `numeric` are aligned to the right. */
export function table(headings, rows, numeric = []) {
  const cells = (tag, values) => values.map((value, at) => h(numeric.includes(at) ? `${tag}.number` : tag, value));
  const body = h(
    "tbody",
    rows.map((row) => h("tr", cells("td", row))),
  );
  return h("div.scroll", h("table", h("thead", h("tr", cells("th", headings))), body));
}

export function markCurrent(nav, href) {
  for (const link of nav.children) link.ariaCurrent = link.getAttribute("href") === href ? "page" : null;
  return nav;
}

export const onSubmit = (act) => ({
  onsubmit(event) {
    event.preventDefault();
    act();
  },
});

/** Where one part of a page says what went wrong. Work that was called off is not a problem. */
export function problemBox() {
  const element = h("p.problem", { role: "alert" });
  const clear = () => fill(element);
  const show = (error) => {
    if (error.name !== "AbortError" && element.textContent !== error.message) fill(element, error.message);
  };
  async function guard(work) {
    clear();
    try {
      await work();
    } catch (error) {
      show(error);
    }
  }
  return { element, clear, show, guard };
}

export function dropZone(prompt, hint, onFile) {
  const input = h("input.unseen", { type: "file" });
  const zone = h(hint ? "label.drop" : "label.drop.slim", input, h("strong", prompt), h("span.note", hint));
  input.addEventListener("change", () => {
    if (input.files.length) onFile(input.files[0]);
    input.value = ""; // So that the same file can be chosen again once it has been corrected.
  });
  zone.addEventListener("dragover", () => zone.classList.add("over"));
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", ({ dataTransfer }) => {
    zone.classList.remove("over");
    if (dataTransfer.files.length) onFile(dataTransfer.files[0]);
  });
  return zone;
}

/** Gives a function that calls off the work begun before it, and returns a signal for the next. */
export function latestOnly(signal) {
  let current = new AbortController();
  return () => {
    current.abort();
    current = new AbortController();
    return AbortSignal.any([signal, current.signal]);
  };
}
