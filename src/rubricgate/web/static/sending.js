// Sends a review once, after a few seconds in which it can be undone.

const UNDO_SECONDS = 3;
const VERBS = { approve: "Approving", edit: "Saving your edit", reject: "Rejecting" };
const MODIFIERS = ["Shift", "Control", "Alt", "Meta", "Tab"];

// Shows "Saving" and ignores further presses while the request is under way.
export function sendOnce(form) {
  const status = form.querySelector("[data-saving]");
  form.addEventListener("submit", (event) => {
    if (!status.hidden) event.preventDefault();
    else if (!event.defaultPrevented) status.hidden = false;
  });
  // The Back button can bring the page back just as it was left.
  addEventListener("pageshow", () => (status.hidden = true));
}

export function sendAfterUndo(form) {
  const bar = form.querySelector("[data-countdown]");
  const undone = form.querySelector("[data-undone]");
  const saving = form.querySelector("[data-saving]");
  let pending = null;
  let isDue = false;

  function stop() {
    clearTimeout(pending?.timer);
    pending = null;
    bar.hidden = true;
  }

  function undo() {
    stop();
    undone.hidden = false;
    document.activeElement.blur();
  }

  function send() {
    const { button } = pending;
    stop();
    isDue = true;
    form.requestSubmit(button);
    isDue = false;
  }

  function count(seconds) {
    if (seconds === 0) return send();
    bar.querySelector("span").textContent = `${VERBS[pending.button.value]} in ${seconds} s`;
    pending.timer = setTimeout(count, 1000, seconds - 1);
  }

  form.addEventListener("submit", (event) => {
    if (isDue || event.defaultPrevented) return;
    event.preventDefault();
    if (!saving.hidden || pending?.button === event.submitter) return;
    stop();
    pending = { button: event.submitter };
    undone.hidden = true;
    bar.hidden = false;
    count(UNDO_SECONDS);
  });

  function onKey(event) {
    if (!pending || MODIFIERS.includes(event.key) || event.target.closest("[data-countdown]")) return;
    event.preventDefault();
    const isRepeat = event.repeat || event.key.toLowerCase() === pending.key;
    if (event.key === "Enter" && !event.repeat) send();
    else if (!isRepeat) {
      undo();
      if (event.key !== "Escape") document.dispatchEvent(new Event("stray-key"));
    }
  }

  // The first listener sees a key before the shortcuts do. The second notes which key began the
  // countdown, since pressing that key again means the same thing and is no stray key.
  addEventListener("keydown", onKey, { capture: true });
  addEventListener("keydown", (event) => pending && (pending.key ??= event.key.toLowerCase()));
  form.addEventListener("input", () => pending && undo());
  bar.querySelector("[data-undo]").addEventListener("click", undo);
  bar.querySelector("[data-now]").addEventListener("click", send);
  addEventListener("beforeunload", (event) => pending && event.preventDefault());
  sendOnce(form);
}
