// Talks to the server, and holds a ruling for a few seconds in which it can be undone.

import { letterOf } from "./page.js";

const UNDO_SECONDS = 3;
const PATIENCE_MS = 9500; // The server gives up on its database a little sooner.
const KEEPALIVE_BYTES = 60_000; // Browsers refuse to let a larger request outlive its page.
const VERBS = { approve: "Approving", edit: "Saving your edit", reject: "Rejecting" };
const MODIFIERS = ["Shift", "Control", "Alt", "Meta", "Tab"];

// Gives the server's JSON with its `status`, which is 0 if there was no answer.
export async function post(address, fields) {
  const body = new URLSearchParams(fields);
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), PATIENCE_MS);
  try {
    const response = await fetch(address, {
      method: "POST",
      body,
      headers: { Accept: "application/json" },
      redirect: "manual",
      keepalive: body.toString().length < KEEPALIVE_BYTES,
      signal: timeout.signal,
    });
    // A service that the app is mounted in redirects to its own sign-in.
    if (response.type === "opaqueredirect") return { status: 401 };
    return { ...(await response.json()), status: response.status };
  } catch {
    return { status: 0, error: "The server is not answering." };
  } finally {
    clearTimeout(timer);
  }
}

// Returns a function that starts the countdown for an action, at whose end `send` gets the action.
export function countdown(form, { show, send }) {
  const bar = form.querySelector("[data-state=countdown]");
  let pending = null;

  function stop() {
    const { action, timer } = pending;
    clearTimeout(timer);
    pending = null;
    return action;
  }

  function undo() {
    stop();
    show("undone");
  }

  const sendNow = () => pending && send(stop());

  function count(seconds) {
    if (seconds === 0) return sendNow();
    bar.querySelector("span").textContent = `${VERBS[pending.action]} in ${seconds} s`;
    pending.timer = setTimeout(count, 1000, seconds - 1);
  }

  function onKey(event) {
    if (!pending || MODIFIERS.includes(event.key) || bar.contains(event.target)) return;
    event.preventDefault();
    // Pressing again the key that began the countdown means the same thing, and is no stray key.
    const letter = letterOf(event);
    if (event.repeat || letter === pending.action[0]) return;
    if (event.key === "Enter" || letter === "j") return sendNow();
    undo();
    document.activeElement.blur();
    if (event.key !== "Escape") document.dispatchEvent(new Event("stray-key"));
  }

  addEventListener("keydown", onKey, { capture: true });
  form.addEventListener("input", () => pending && undo());
  bar.querySelector("[data-undo]").addEventListener("click", undo);
  bar.querySelector("[data-now]").addEventListener("click", sendNow);
  // A locked phone or a closed tab stops the timer, while the reviewer takes the ruling for given.
  document.addEventListener("visibilitychange", () => document.hidden && sendNow());
  addEventListener("pagehide", sendNow);

  return (action) => {
    if (pending?.action === action) return;
    if (pending) stop();
    if (document.hidden) return send(action);
    pending = { action };
    show("countdown");
    count(UNDO_SECONDS);
  };
}
