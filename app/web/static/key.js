// The API key. It stays in this tab; the service's cookie lets links and other tabs read, but not change, anything.

import { fill, html } from "./dom.js";
import { problemOf, unreachable } from "./problem.js";
import { notice } from "./widgets.js";

const KEY = "onnxfit.key";
// Names a sign-in for all tabs. A tab's key counts only while it has the same name beside it.
const SIGNED_IN = "onnxfit.signed-in";
const signOutButton = document.querySelector("#sign-out");
let asking = null;

const bearer = (key) => (key ? { Authorization: `Bearer ${key}` } : {});
export const authorization = () => bearer(sessionStorage.getItem(KEY));
export const lacksKeyInThisTab = () => localStorage.getItem(SIGNED_IN) && !sessionStorage.getItem(KEY);
const isSignedOutElsewhere = () =>
  sessionStorage.getItem(KEY) !== null && sessionStorage.getItem(SIGNED_IN) !== (localStorage.getItem(SIGNED_IN) ?? "");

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
    html("p.hint", "Ask whoever runs it for one. It is kept only in this tab."),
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
  const signInName = localStorage.getItem(SIGNED_IN) ?? String(Date.now());
  sessionStorage.setItem(SIGNED_IN, signInName);
  localStorage.setItem(SIGNED_IN, signInName);
  signOutButton.hidden = false;
}

async function signOut() {
  await fetch("v1/session", { method: "DELETE", headers: authorization() }).catch(() => null);
  localStorage.removeItem(SIGNED_IN);
  forget();
}

/** Drops the key, and all that the tab shows or remembers. */
function forget() {
  sessionStorage.clear();
  location.reload();
}

addEventListener("storage", ({ key, newValue }) => {
  if (key !== SIGNED_IN) return;
  if (newValue === null) forget();
  else signOutButton.hidden = false;
});
// A tab that slept, or showed another site, missed that event.
addEventListener("pageshow", ({ persisted }) => persisted && isSignedOutElsewhere() && forget());
if (isSignedOutElsewhere()) sessionStorage.clear();

signOutButton.hidden = !localStorage.getItem(SIGNED_IN);
signOutButton.addEventListener("click", signOut);
