// The review form. Drafts are kept for the tab, so that a reload or a failed request loses nothing.

const NAME = "rubricgate.reviewer";
const draftKey = (ticket) => `rubricgate.draft.${ticket}`;
const readDraft = (ticket) => JSON.parse(sessionStorage.getItem(draftKey(ticket))) ?? {};

function fill(values) {
  for (const [id, value] of Object.entries(values)) document.getElementById(id).value = value;
}

function setUp(form) {
  const { output, note, reviewer, undo } = form.elements;
  const ticket = form.dataset.ticket;
  const wasSentBack = "original" in form.dataset;
  const original = wasSentBack ? form.dataset.original : output.defaultValue;
  const isEdited = () => output.value !== original;

  function showState() {
    form.querySelector("[value=approve]").disabled = isEdited();
    form.querySelector("[value=edit]").disabled = !isEdited();
    undo.hidden = !isEdited();
  }

  function changed() {
    showState();
    const draft = { ...(isEdited() && { output: output.value }), ...(note.value && { note: note.value }) };
    sessionStorage.setItem(draftKey(ticket), JSON.stringify(draft));
  }

  form.addEventListener("input", changed);
  undo.addEventListener("click", () => {
    output.value = original;
    changed();
  });
  // A long answer that is unchanged need not travel back, and might not fit in a request.
  form.addEventListener("formdata", ({ formData }) => isEdited() || formData.delete("output"));

  // A second press would be told that someone else came first.
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < 2000) event.preventDefault();
    else sentAt = event.timeStamp;
  });

  if (!wasSentBack) fill(readDraft(ticket));
  showState();
  if (reviewer) {
    reviewer.value ||= localStorage.getItem(NAME) ?? "";
    reviewer.addEventListener("input", () => localStorage.setItem(NAME, reviewer.value));
  }
}

function showUnsaved(section) {
  const draft = readDraft(section.dataset.unsaved);
  if (section.hidden && Object.keys(draft).length) {
    fill(draft);
    section.hidden = false;
  }
}

document.querySelectorAll("form[data-ticket]").forEach(setUp);
document.querySelectorAll("[data-unsaved]").forEach(showUnsaved);
