// Keyboard shortcuts: an element's aria-keyshortcuts presses it, and J and K walk a list.

const TYPING = "textarea, select, input:not([type=radio])";

function press(element) {
  element.focus();
  if (!element.matches("textarea")) element.click();
}

function walk(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

function shortcutOf(event) {
  const hasControl = event.ctrlKey || event.metaKey;
  if (hasControl && event.key === "Enter") return "Control+Enter";
  if (hasControl || event.altKey || event.target.matches(TYPING)) return null;
  return event.key.toLowerCase();
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") return document.activeElement.blur();
  const shortcut = shortcutOf(event);
  const target = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) => element.getAttribute("aria-keyshortcuts") === shortcut,
  );
  if (target) {
    event.preventDefault();
    // A key that is held down must not go on to approve the tickets that follow.
    if (!event.repeat) press(target);
  } else if (shortcut === "j" || shortcut === "k") {
    walk(shortcut === "j" ? 1 : -1);
  }
});

// A review that went through needs its draft no longer.
const done = document.querySelector("[data-done]");
if (done) sessionStorage.removeItem(`rubricgate.draft.${done.dataset.done}`);
