// The review form, and the pages that hand back a review which could not be saved.

import { dropDraft, keepDraft, readDraft, recall, remember } from "./drafts.js";
import { sendAfterUndo, sendOnce } from "./sending.js";

const NAME = "rubricgate.reviewer.name";
const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}\p{Script=Nko}]/u;

const fieldsOf = (form, submitter) => Object.fromEntries(new FormData(form, submitter));

// The direction of most of the words, as the server chooses it for text that it shows.
function directionOf(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  return 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length > words.length ? "rtl" : "ltr";
}

function restore(form, draft) {
  for (const [name, value] of Object.entries(draft)) {
    const field = form.elements.namedItem(name);
    if (field && name !== "action") field.value = value;
    if (name.startsWith("score.")) form.querySelector("details").open = true;
  }
}

function setUpReview(form) {
  const { output, reviewer, undo, redo } = form.elements;
  const { ticket } = form.dataset;
  const wasSentBack = "original" in form.dataset;
  const original = wasSentBack ? form.dataset.original : output.defaultValue;
  const dropWarning = form.querySelector("[data-drops-edit]");
  const isEdited = () => output.value !== original;
  let undoneText = null;

  function showState() {
    if (isEdited()) undoneText = null;
    form.querySelector("[value=approve]").disabled = isEdited();
    form.querySelector("[value=edit]").disabled = !isEdited();
    undo.hidden = !isEdited();
    redo.hidden = undoneText === null;
    dropWarning.hidden = true;
    if (!output.matches(".data")) output.dir = directionOf(output.value);
  }

  function changed() {
    showState();
    keepDraft(ticket, fieldsOf(form));
  }

  function replaceText(text, undone) {
    output.value = text;
    undoneText = undone;
    output.dispatchEvent(new Event("input", { bubbles: true }));
  }

  form.addEventListener("input", changed);
  undo.addEventListener("click", () => replaceText(original, output.value));
  redo.addEventListener("click", () => replaceText(undoneText, null));
  // A long answer that is unchanged need not travel back, and might not fit in a request.
  form.addEventListener("formdata", ({ formData }) => isEdited() || formData.delete("output"));
  form.addEventListener("submit", (event) => {
    if (event.submitter.value !== "reject" || !isEdited() || !dropWarning.hidden) return;
    event.preventDefault();
    dropWarning.hidden = false;
  });
  sendAfterUndo(form);
  form.addEventListener("submit", (event) => {
    if (!event.defaultPrevented) keepDraft(ticket, fieldsOf(form, event.submitter));
  });

  if (!wasSentBack) {
    const draft = readDraft(ticket);
    restore(form, draft);
    form.querySelector("[data-restored]").hidden = !Object.keys(draft).length;
  }
  if (reviewer) {
    reviewer.value ||= recall(NAME) ?? "";
    reviewer.addEventListener("input", () => remember(NAME, reviewer.value));
  }
  if (wasSentBack) changed();
  else showState();
}

// An error page. After a reload the server no longer has the review, so the draft fills the form.
function setUpResend(form) {
  const ticket = form.dataset.resend;
  const draft = readDraft(ticket);
  if (form.hidden) {
    if (!draft.action) return;
    for (const [name, value] of Object.entries(draft)) {
      const hidden = Object.assign(document.createElement("input"), { type: "hidden", name });
      const field = form.elements.namedItem(name) ?? form.appendChild(hidden);
      Object.assign(field, { value, disabled: false });
      field.parentElement.hidden = false;
    }
    form.hidden = false;
  }
  form.addEventListener("input", () => keepDraft(ticket, fieldsOf(form)));
  sendOnce(form);
}

// A ticket that someone else has reviewed meanwhile.
function showUnsaved(section) {
  const { unsaved: ticket } = section.dataset;
  const { output, note, action } = readDraft(ticket);
  if (section.hidden && (output || note)) {
    section.querySelector("#output").value = output ?? "";
    section.querySelector("#note").value = note ?? "";
    section.hidden = false;
  }
  if (action) keepDraft(ticket, { ...(output && { output }), note });
  if (section.hidden) dropDraft(ticket);
}

// Otherwise a reload would send the old form again, over whatever was typed since.
history.replaceState(null, "", location.href);

document.querySelectorAll("form[data-ticket]").forEach(setUpReview);
document.querySelectorAll("form[data-resend]").forEach(setUpResend);
document.querySelectorAll("[data-unsaved]").forEach(showUnsaved);
