// The API key. It stays in this tab; the service's cookie lets links and other tabs read, but not change, anything.

import { fill, html } from "./dom.js";
import { problemOf, unreachable } from "./problem.js";
import { notice } from "./widgets.js";

const KEY = "onnxfit.key";
const SIGNED_IN = "onnxfit.signed-in";
const signOutButton = document.querySelector("#sign-out");
let asking = null;

const bearer = (key) => (key ? { Authorization: `Bearer ${key}` } : {});
export const authorization = () => bearer(sessionStorage.getItem(KEY));
export const lacksKeyInThisTab = () => localStorage.getItem(SIGNED_IN) && !sessionStorage.getItem(KEY);

/** Resolves once the service has accepted a key. Requests that wait at the same time share one dialog. */
export function askForKey() {
  asking ??= new Promise(showDialog).finally(() => (asking = null));
  return asking;
}

function showDialog(resolve) {
  const input = html("input", { id: "api-key", type: "password", required: true, autocomplete: "off" });
  const error = html("div");
  const form = html(
    "form.stack",
    { onsubmit },
    html("h2", { id: "api-key-title" }, "This service needs a key"),
    html(
      "p.hint",
      "Whoever runs it has set one in ",
      html("code", "ONNXFIT_API_KEYS"),
      ". It is kept only in this tab.",
    ),
    html("div.field", html("label", { for: input.id }, "API key"), input),
    error,
    html("button.primary", "Sign in"),
  );
  // Nothing works without the key, so Escape does not dismiss the question.
  const onclose = () => dialog.isConnected && dialog.showModal();
  const dialog = html("dialog", { "aria-labelledby": "api-key-title", onclose }, form);
  document.body.append(dialog);
  dialog.showModal();

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(input.value.trim());
      dialog.close();
      dialog.remove();
      resolve();
    } catch (problem) {
      fill(error, notice("error", problem.status === 401 ? "The service does not know this key." : problem.message));
      input.select();
    }
  }
}

async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) throw problemOf(401, ""); // no header could carry it
  const response = await fetch("v1/session", { method: "POST", headers: bearer(key) }).catch(unreachable);
  if (!response.ok) throw problemOf(response.status, await response.text());
  sessionStorage.setItem(KEY, key);
  localStorage.setItem(SIGNED_IN, "yes");
  signOutButton.hidden = false;
}

async function signOut() {
  await fetch("v1/session", { method: "DELETE", headers: authorization() }).catch(() => null);
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(SIGNED_IN);
  location.reload();
}

signOutButton.hidden = !localStorage.getItem(SIGNED_IN);
signOutButton.addEventListener("click", signOut);
