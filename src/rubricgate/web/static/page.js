// Keyboard shortcuts: an element's aria-keyshortcuts presses it, and J and K walk a list.

import { dropDraft, unsentTickets } from "./drafts.js";

const TYPING = "textarea, select, input:not([type=radio], [type=checkbox])";
const QUIET_MS = 800;

// Keys that rule on a ticket wait until the page has been in view for a moment. Text typed with no
// field focused turns every shortcut off until the typing stops.
const root = document.documentElement;
let quietTimer;

function ignoreKeys(state) {
  root.dataset.keys = state;
  clearTimeout(quietTimer);
  quietTimer = setTimeout(() => (root.dataset.keys = "ready"), QUIET_MS);
}

function press(element) {
  for (let box = element; (box = box.parentElement.closest("details")); ) box.open = true;
  element.focus();
  if (element.matches("a, button")) element.click();
}

function walk(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

// On a Russian or Arabic layout, say, a key stands for the Latin letter in its place.
export function letterOf(event) {
  const isLatin = /^[\p{ASCII}\p{Script=Latin}]+$/u.test(event.key);
  return (!isLatin && event.code.startsWith("Key") ? event.code.slice(3) : event.key).toLowerCase();
}

function shortcutOf(event) {
  const hasControl = event.ctrlKey || event.metaKey;
  if (hasControl && event.key === "Enter") return "Control+Enter";
  if (hasControl || event.altKey || event.target.matches(TYPING)) return null;
  const letter = letterOf(event);
  return letter.length === 1 ? letter : null;
}

function onKey(event) {
  if (event.isComposing || event.defaultPrevented) return;
  if (event.key === "Escape") return document.activeElement.blur();
  const shortcut = shortcutOf(event);
  if (!shortcut) return;
  const target = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) => element.getAttribute("aria-keyshortcuts") === shortcut,
  );
  const isLetter = shortcut.length === 1;
  if (isLetter && root.dataset.keys === "typing") {
    // A space would press the button that has the focus.
    if (shortcut === " " && event.target.matches("button")) event.preventDefault();
    ignoreKeys("typing");
  } else if (target) {
    event.preventDefault();
    const isTooSoon = isLetter && root.dataset.keys === "new" && target.matches("[name=action]");
    if (isTooSoon) ignoreKeys("new");
    // A key that is held down must not go on to approve the tickets that follow.
    else if (!event.repeat) press(target);
  } else if (shortcut === "j" || shortcut === "k") {
    walk(shortcut === "j" ? 1 : -1);
  } else if (shortcut !== " ") {
    ignoreKeys("typing");
  }
}

function offerUnsentReview(notice) {
  const [ticket] = unsentTickets();
  if (!ticket) return;
  notice.querySelector("a").href = new URL(`../tickets/${encodeURIComponent(ticket)}`, import.meta.url);
  notice.hidden = false;
}

// Not every browser opens the folded text that a link points into.
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  for (let box = target; (box = box?.parentElement.closest("details")); ) box.open = true;
  target?.scrollIntoView();
}

ignoreKeys("new");
reveal();
addEventListener("hashchange", reveal);
document.addEventListener("keydown", onKey);
document.addEventListener("stray-key", () => ignoreKeys("typing"));
document.querySelectorAll("[data-done]").forEach((notice) => dropDraft(notice.dataset.done));
document.querySelectorAll("[data-unsent]").forEach(offerUnsentReview);
