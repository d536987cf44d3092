// What the browser remembers. Joining and reading are shared by its tabs; a draft is one tab's.

function recall(storage, key) {
  return JSON.parse(storage.getItem(key));
}

function keep(storage, key, value) {
  if (value === null) storage.removeItem(key);
  else storage.setItem(key, JSON.stringify(value));
}

// A channel that is closed and opened again is a new one, which the person has not joined.
export const hasJoined = (channel) =>
  recall(localStorage, `joined:${channel.name}`) === channel.created_at;
export const setJoined = (channel, joined) =>
  keep(localStorage, `joined:${channel.name}`, joined ? channel.created_at : null);

export function lastSeen(channel) {
  const [createdAt, id] = recall(localStorage, `seen:${channel.name}`) ?? [];
  return createdAt === channel.created_at ? id : 0;
}

export function markSeen(channel, id) {
  if (id > lastSeen(channel)) keep(localStorage, `seen:${channel.name}`, [channel.created_at, id]);
}

export const unreadCount = (channel) =>
  Math.max(0, Math.min(channel.last_id - lastSeen(channel), channel.message_count));

export const theme = () => recall(localStorage, "theme");
export const setTheme = (name) => keep(localStorage, "theme", name);

const drafts = new Map();

export const draft = (name) => drafts.get(name) ?? recall(sessionStorage, `draft:${name}`);

export function setDraft(name, value) {
  drafts.set(name, value);
  try {
    keep(sessionStorage, `draft:${name}`, value);
  } catch {
    keep(sessionStorage, `draft:${name}`, null); // too large to store: it lasts until a refresh
  }
}
