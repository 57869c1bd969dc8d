// Calls the service. Addresses are relative, so the page also works behind a proxy's prefix.

import { askForKey, authorization, lacksKeyInThisTab } from "./key.js";
import { Problem, problemOf, unreachable } from "./problem.js";

const READ_TIMEOUT_MS = 30_000;

/** Asks for a key whenever the service wants one, and then sends again. */
async function authorized(send) {
  for (;;) {
    const credentials = authorization();
    try {
      return await send(credentials);
    } catch (error) {
      if (!(error instanceof Problem && error.status === 401)) throw error;
      const signedInMeanwhile = authorization().Authorization !== credentials.Authorization;
      if (!signedInMeanwhile) await askForKey();
    }
  }
}

function request(path, options, read) {
  return authorized(async (credentials) => {
    const signal = options.method ? options.signal : AbortSignal.timeout(READ_TIMEOUT_MS);
    const headers = { ...credentials, ...options.headers };
    const response = await fetch(path, { ...options, headers, signal, cache: "no-store" }).catch(unreachable);
    if (!response.ok) throw problemOf(response.status, await response.text().catch(unreachable));
    return response.status === 204 ? null : read(response).catch(unreachable);
  });
}

const asJson = (response) => response.json();

export function get(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  return request(search ? `${path}?${search}` : path, {}, asJson);
}

export const getFile = (path) =>
  request(path, {}, async (response) => new File([await response.blob()], path.split("/").at(-1)));

/** The first bytes of a text file. */
export const getStart = (path, bytes) =>
  request(path, { headers: { Range: `bytes=0-${bytes - 1}` } }, (response) => response.text());

export function post(path, body = {}, extraHeaders = {}, signal = undefined) {
  const headers = { "Content-Type": "application/json", ...extraHeaders };
  return request(path, { method: "POST", body: JSON.stringify(body), headers, signal }, asJson);
}

export const remove = (path) => request(path, { method: "DELETE" }, asJson);

export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** Sends files by their form field. `fetch` cannot tell how far an upload is. */
export async function upload(path, files, onProgress, signal) {
  if (lacksKeyInThisTab()) await post("v1/session"); // rather than learn it after gigabytes
  const form = new FormData();
  for (const [field, file] of Object.entries(files)) if (file) form.append(field, file);
  const send = (credentials) =>
    new Promise((resolve) => {
      signal.throwIfAborted();
      const transfer = new XMLHttpRequest();
      transfer.open("POST", path);
      for (const [name, value] of Object.entries(credentials)) transfer.setRequestHeader(name, value);
      transfer.upload.onprogress = (event) => onProgress(event.loaded, event.total);
      transfer.onloadend = () => resolve(transfer);
      signal.addEventListener("abort", () => transfer.abort());
      transfer.send(form);
    });
  return authorized(async (credentials) => {
    const { status, responseText } = await send(credentials);
    if (status === 0) unreachable();
    if (status !== 201) throw problemOf(status, responseText);
    return JSON.parse(responseText);
  });
}
