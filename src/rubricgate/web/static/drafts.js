// Reviews that are not saved yet, kept in the browser so that they outlast a reload, a closed tab
// and a restart of the server. A draft maps the names of the changed fields to their values.

// Two apps on one host keep their drafts apart.
const PREFIX = `rubricgate.draft.${new URL("..", import.meta.url).pathname}`;
const KEPT_MS = 7 * 24 * 3600 * 1000;

// Storage may be full or forbidden, and reviewing must work without it.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

export const recall = (key) => withStorage((storage) => JSON.parse(storage.getItem(key)));
export const remember = (key, value) => withStorage((storage) => storage.setItem(key, JSON.stringify(value)));

export const readDraft = (ticket) => recall(PREFIX + ticket)?.fields ?? {};
export const dropDraft = (ticket) => withStorage((storage) => storage.removeItem(PREFIX + ticket));

// Other fields stay as they are, since another tab may have written them. `undefined` removes one.
export function updateDraft(ticket, changes) {
  const given = Object.entries({ ...readDraft(ticket), ...changes }).filter(([, value]) => value !== undefined);
  if (given.every(([name]) => name === "reviewer")) dropDraft(ticket);
  else remember(PREFIX + ticket, { fields: Object.fromEntries(given), at: Date.now() });
}

export function onDraftFromOtherTab(ticket, listener) {
  addEventListener("storage", ({ key, newValue }) => key === PREFIX + ticket && newValue && listener(readDraft(ticket)));
}

function drafts() {
  const keys = (withStorage(Object.keys) ?? []).filter((key) => key.startsWith(PREFIX));
  return keys.map((key) => ({ ticket: key.slice(PREFIX.length), ...recall(key) }));
}

// The tickets whose review was sent and never confirmed, latest first.
export function unsentTickets() {
  const sent = drafts().filter((draft) => draft.fields?.action);
  return sent.sort((one, other) => other.at - one.at).map((draft) => draft.ticket);
}

for (const { ticket, at } of drafts()) if (!(Date.now() - at < KEPT_MS)) dropDraft(ticket);
