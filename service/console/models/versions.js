// A model's versions, and the aliases that point to them.

import { get, modelPath, request } from "../api.js";
import { badge, button, card, field, fill, h, onSubmit, problemBox, select, table } from "../dom.js";
import { count, moment } from "../format.js";
import { headline } from "./metrics.js";

export function versionsCard(model, reference, signal) {
  const [list, rollbacks, override] = [h("div", { tabindex: -1 }), h("div.row"), h("div.row")];
  const done = h("p.note", { role: "status" });
  const problem = problemBox();
  const pathOf = (alias) => `${modelPath(model.name)}/aliases/${encodeURIComponent(alias)}`;
  const move = (alias, version) => change(alias, "PUT", pathOf(alias), { version });

  function change(alias, method, path, json, force = false) {
    for (const each of [override, done]) fill(each);
    return problem.guard(async () => {
      try {
        const { version } = await request(method, path, { json, query: { force } });
        draw(await get(modelPath(reference), { signal }));
        fill(done, `${model.name}@${alias} is now version ${version}.`);
        list.focus(); // The button that was pressed is gone.
      } catch (error) {
        if (error.code === "conflict" && error.message.includes("force")) {
          fill(
            override,
            button("Do it anyway", () => change(alias, method, path, json, true)),
          );
        }
        throw error;
      }
    });
  }

  function draw({ versions, aliases, live, history }) {
    const rows = versions.toReversed().map(({ version, created, n_trees, metrics }) => [
      version === model.version
        ? h("strong", `Version ${version}`)
        : h("a", { href: `#/models/${model.name}:${version}` }, `Version ${version}`),
      Object.keys(aliases)
        .filter((alias) => aliases[alias] === version)
        .map((alias) => badge(alias, alias === "live" ? "green" : "violet")),
      version !== live &&
        h("button", { "aria-label": `Promote version ${version}`, onclick: () => move("live", version) }, "Promote"),
      count(n_trees),
      headline(metrics),
      moment(created),
    ]);
    fill(list, table(["Version", "Aliases", "", "Trees", "Score", "Created"], rows, [3]));
    const hasPast = (alias) =>
      history.some((each) => each.alias === alias && !each.undone && each.version !== aliases[alias]);
    const rollback = (alias) => button(`Roll back ${alias}`, () => change(alias, "POST", `${pathOf(alias)}/rollback`));
    fill(rollbacks, Object.keys(aliases).filter(hasPast).map(rollback));
  }

  const alias = h("input", { required: true, placeholder: "canary", size: 10, spellcheck: "false" });
  const version = select(
    {},
    model.versions.toReversed().map((each) => [each.version, `version ${each.version}`]),
    model.version,
  );
  const submit = onSubmit(() => move(alias.value.trim(), Number(version.value)));
  const form = h("form.row", submit, field("Alias", alias), field("Points to", version), h("button", "Set alias"));
  draw(model);
  const note = `Requests for ${model.name} get the live version.`;
  return card({ title: "Versions", note, tools: rollbacks }, list, done, problem.element, override, form);
}
