// The review form, and a ticket that was closed while this browser held a draft for it.

import { dropDraft, onDraftFromOtherTab, readDraft, recall, remember, updateDraft } from "./drafts.js";
import { countdown, post } from "./sending.js";

const NAME = "rubricgate.reviewer.name";
const PAUSE_MS = 400; // After typing, before the edit is checked.
const RULINGS = { approve: "approval", edit: "edit", reject: "rejection" };
const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}\p{Script=Nko}]/u;

// The direction of most of the words, as the server chooses it for text that it shows.
function directionOf(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  return 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length > words.length ? "rtl" : "ltr";
}

const isEditor = (name) => /^(remove\.)?output/.test(name);

function valueOf(control) {
  return control.type === "checkbox" ? (control.checked ? "on" : "") : control.value;
}

function setValue(control, value) {
  if (control.type === "checkbox") control.checked = Boolean(value);
  else control.value = value;
}

function setUpReview(form) {
  const { ticket, check: checkAddress } = form.dataset;
  const { reviewer, undo, redo } = form.elements;
  const find = (selector) => form.querySelector(selector);
  const control = (name) => form.elements.namedItem(name);
  const names = [...new Set([...form.elements].map(({ name }) => name))].filter((name) => name && name !== "action");
  // A field that came back with the reviewer's text states what the output has there.
  const originals = Object.fromEntries(
    names.map((name) => [name, isEditor(name) ? (control(name).dataset.original ?? valueOf(control(name))) : ""]),
  );
  const changedValue = (name) => (valueOf(control(name)) === originals[name] ? undefined : valueOf(control(name)));
  // Unchanged text need not travel back, and might not fit in a request.
  const changed = (among) => Object.fromEntries(among.map((name) => [name, changedValue(name)]).filter(([, v]) => v !== undefined));
  const editorNames = names.filter(isEditor);
  const isEdited = () => Object.keys(changed(editorNames)).length > 0;
  let undone = null;
  let state = null;
  let checkTimer;
  let latestCheck;
  let hasWaivedScores = false;

  function show(wanted) {
    state = wanted;
    for (const notice of form.querySelectorAll("[data-state]")) notice.hidden = notice.dataset.state !== wanted;
  }

  function showButtons() {
    const hasEdit = isEdited();
    if (hasEdit) undone = null;
    const approve = find("[name=action][value=approve]");
    approve.disabled = hasEdit || "forbidden" in approve.dataset;
    find("[name=action][value=edit]").disabled = !hasEdit;
    undo.hidden = !hasEdit;
    redo.hidden = undone === null;
    form.classList.toggle("edited", hasEdit);
    if (!hasEdit) showCheck({});
    for (const box of form.querySelectorAll("textarea:not(.data)")) box.dir = directionOf(box.value);
  }

  function showCheck({ summary = "", mistakes = {} }) {
    find("[data-summary]").innerHTML = summary; // The server has escaped it.
    for (const line of form.querySelectorAll("[data-mistake]")) {
      const message = mistakes[line.dataset.mistake];
      line.textContent = message ?? "";
      control(line.dataset.mistake)?.setAttribute("aria-invalid", Boolean(message));
      if (message) for (let box = line; (box = box.parentElement.closest("details")); ) box.open = true;
    }
  }

  function goToMistake() {
    const line = [...form.querySelectorAll("[data-mistake]")].find((each) => each.textContent);
    line?.scrollIntoView({ block: "center" });
    control(line?.dataset.mistake)?.focus({ preventScroll: true });
  }

  // Gives nothing if the form was changed or sent before the answer came.
  async function check() {
    clearTimeout(checkTimer);
    const asked = (latestCheck = post(checkAddress, { ...changed(editorNames), action: "edit" }));
    const answer = await asked;
    if (asked !== latestCheck) return null;
    showCheck(answer);
    return answer;
  }

  function onChange(changedNames) {
    updateDraft(ticket, { action: undefined, ...Object.fromEntries(changedNames.map((name) => [name, changedValue(name)])) });
    if (!["undone", "saving"].includes(state)) show(null);
    if (changedNames.some(isEditor)) checkSoon();
    showButtons();
  }

  function checkSoon() {
    clearTimeout(checkTimer);
    latestCheck = null;
    if (isEdited()) checkTimer = setTimeout(check, PAUSE_MS);
  }

  function fill(values, among) {
    for (const name of among) setValue(control(name), values[name] ?? originals[name]);
  }

  function showFailure(action, { error }) {
    find("[data-state=failed] span").textContent =
      `${error} Your ${RULINGS[action]} may not be saved. What you typed is kept in this browser.`;
    Object.assign(find("[data-again]"), { value: action, textContent: `Send the ${RULINGS[action]} again` });
    show("failed");
  }

  async function send(action) {
    const fields = { ...changed(action === "reject" ? names.filter((name) => !isEditor(name)) : names), action };
    clearTimeout(checkTimer);
    latestCheck = null;
    updateDraft(ticket, fields);
    show("saving");
    const answer = await post(form.getAttribute("action"), fields);
    if (answer.next) return location.assign(answer.next);
    // The page that comes instead asks to sign in, or shows the review that came first.
    if ([401, 409].includes(answer.status)) return location.reload();
    if (answer.status !== 422) return showFailure(action, answer);
    updateDraft(ticket, { action: undefined });
    showCheck(answer);
    show(null);
    goToMistake();
  }

  const start = countdown(form, { show, send });

  async function saveEdit() {
    show("checking");
    const answer = await check();
    if (!answer) return;
    if (answer.status === 200) return answer.is_doubtful ? show("doubtful") : start("edit");
    if ([401, 409].includes(answer.status)) return send("edit");
    if (answer.status !== 422) return showFailure("edit", answer);
    show(null);
    goToMistake();
  }

  function rule(action) {
    if (state === "saving") return;
    const scores = names.filter((name) => name.startsWith("score."));
    // After the review, the machine's score is shown, so this is the only chance for a blind one.
    if ("needsScores" in form.dataset && !Object.keys(changed(scores)).length && !hasWaivedScores) {
      find("[data-state=unscored] button").value = action;
      show("unscored");
    } else if (action === "edit") saveEdit();
    else if (action === "reject" && isEdited()) show("drops-edit");
    else start(action);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!(state === "countdown" && event.submitter.value === "edit")) rule(event.submitter.value);
  });
  form.addEventListener("input", ({ target }) => onChange([target.name]));
  for (const button of form.querySelectorAll("[data-confirm]")) button.addEventListener("click", () => start(button.value));
  find("[data-state=unscored] button").addEventListener("click", ({ target }) => {
    hasWaivedScores = true;
    rule(target.value);
  });
  find("[data-again]").addEventListener("click", ({ target }) => (target.value === "edit" ? saveEdit() : send(target.value)));
  undo.addEventListener("click", () => {
    const edit = changed(editorNames);
    fill({}, editorNames);
    undone = edit;
    onChange(editorNames);
  });
  redo.addEventListener("click", () => {
    fill(undone, editorNames);
    onChange(editorNames);
  });
  // The Back button can bring the page back just as it was left.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
  onDraftFromOtherTab(ticket, (draft) => {
    if (["countdown", "saving"].includes(state)) return;
    fill(draft, names.filter((name) => name !== "reviewer"));
    show(null);
    checkSoon();
    showButtons();
  });

  const draft = readDraft(ticket);
  const restored = names.filter((name) => name in draft);
  fill(draft, restored);
  find("[data-restored]").hidden = !Object.keys(draft).length;
  for (const name of restored) find(`[name="${CSS.escape(name)}"]`).closest("details")?.setAttribute("open", "");
  if (reviewer) {
    reviewer.value ||= recall(NAME) ?? "";
    reviewer.addEventListener("input", () => remember(NAME, reviewer.value));
  }
  checkSoon();
  showButtons();
}

// The draft is either the ticket's own review, whose confirmation was lost, or came too late.
async function showDraft(section) {
  const { unsaved: ticket, check } = section.dataset;
  const draft = readDraft(ticket);
  if (!Object.keys(draft).length) return;
  const answer = await post(check, { action: "edit", ...draft });
  if (answer.is_saved) document.querySelector("[data-saved]").hidden = false;
  if (answer.is_saved || answer.typed === "") dropDraft(ticket);
  if (answer.status !== 409) return;
  if (draft.action) document.querySelector("[data-lost]").hidden = false;
  if (!answer.typed) return;
  updateDraft(ticket, { action: undefined });
  section.querySelector("textarea").value = answer.typed;
  section.hidden = false;
}

// Otherwise a reload would send the old form again, over whatever was typed since.
history.replaceState(null, "", location.href);

document.querySelectorAll("form[data-ticket]").forEach(setUpReview);
document.querySelectorAll("[data-unsaved]").forEach(showDraft);
