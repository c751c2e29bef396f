// Requests to the public HTTP API. Paths are relative, so the console also works behind a proxy's prefix.

import { askForKey, currentKey } from "./key.js";

export class ApiError extends Error {
  constructor({ error, code, field }) {
    super(error);
    Object.assign(this, { code, field });
  }
}

export const urlOf = (path) => new URL(path, document.baseURI);
export const modelPath = (reference) => `models/${encodeURIComponent(reference)}`;

/** The reply's JSON. `query` is whatever URLSearchParams takes; the body is `json` or a `file`. */
export async function request(method, path, options = {}) {
  const key = currentKey();
  const response = await send(method, path, key, options);
  const reply = await response.json().catch(() => null);
  options.signal?.throwIfAborted();
  if (response.ok) return reply;
  if (response.status === 401 || (reply?.code === "forbidden" && key !== null)) {
    const reason = key === null ? "" : response.status === 401 ? "The server did not accept that key." : reply.error;
    if (currentKey() !== key || (await askForKey(reason))) return request(method, path, options);
    throw new ApiError({ error: "This server needs its API key. Reload the page to enter it.", code: "no_key" });
  }
  throw new ApiError(reply?.error ? reply : { error: `The server answered with status ${response.status}.` });
}

export const get = (path, options) => request("GET", path, options);

async function send(method, path, key, { query, json, file, signal }) {
  const url = urlOf(path);
  url.search = new URLSearchParams(query);
  const headers = key === null ? {} : { Authorization: `Bearer ${key}` };
  if (json) headers["Content-Type"] = "application/json";
  try {
    return await fetch(url, { method, headers, signal, body: json ? JSON.stringify(json) : file });
  } catch {
    signal?.throwIfAborted();
    const unreadable = file ? ", or the file has changed since it was chosen" : "";
    throw new ApiError({ error: `The server cannot be reached${unreadable}. Check that it is running.` });
  }
}

/** Repeat `step` until it returns true. An outage shows in `problem` for as long as it lasts. */
export async function poll(step, intervalMs, problem, signal) {
  while (!signal.aborted) {
    try {
      const isDone = await step();
      problem.clear();
      if (isDone) return;
    } catch (error) {
      problem.show(error);
      if (["no_key", "not_found"].includes(error.code)) return;
    }
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}
