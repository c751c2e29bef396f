// The same request, for a terminal.

import { urlOf } from "../api.js";
import { button, card, fill, h } from "../dom.js";
import { currentKey } from "../key.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curlCard() {
  const command = h("pre");
  const outcome = h("span.note", { role: "status" });

  async function copy() {
    try {
      await navigator.clipboard.writeText(command.textContent);
      fill(outcome, "Copied.");
    } catch {
      getSelection().selectAllChildren(command); // Pages on plain HTTP have no clipboard.
      fill(outcome, "Selected. Copy it with the keyboard.");
    }
  }

  function show(body) {
    const lines = [
      `curl ${quoted(urlOf("predict").href)}`,
      currentKey() !== null && '-H "Authorization: Bearer $TREEKILN_API_KEY"',
      `-d ${quoted(JSON.stringify(body))}`,
    ];
    fill(command, lines.filter(Boolean).join(" \\\n  "));
    fill(outcome);
  }

  return {
    element: card({ title: "The same request with curl", tools: [outcome, button("Copy", copy)] }, command),
    show,
  };
}
