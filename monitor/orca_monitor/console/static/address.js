// The view state, which lives in the URL's fragment as `#page?source=…&key=value`.

let renderedHash = null;

/** Return the page name and the query of the current address. */
export function parseAddress() {
  const [, page, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { page, query: new URLSearchParams(query) };
}

/** Return the parsed address, and allow the page that is rendered for it to update it. */
export function claimAddress() {
  renderedHash = location.hash;
  return parseAddress();
}

/** Null and undefined values are omitted. */
export function buildAddress(page, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => value != null);
  return `#${page}${entries.length ? `?${new URLSearchParams(entries)}` : ""}`;
}

function mergeAddress(changes) {
  const { page, query } = parseAddress();
  return buildAddress(page || "now", { ...Object.fromEntries(query), ...changes });
}

/** Record a change that the page has rendered, unless a navigation is about to replace the page. */
export function updateAddress(changes) {
  const hash = mergeAddress(changes);
  if (location.hash !== renderedHash || hash === renderedHash) return;
  history.replaceState(null, "", (renderedHash = hash));
}

/** Render the page again with a corrected address, without adding a history entry. */
export const redirectAddress = (changes) => location.replace(mergeAddress(changes));

/** Return the parameter if it is a key of `options`, and otherwise `fallback`. */
export const getChoice = (query, name, options, fallback) =>
  Object.hasOwn(options, query.get(name)) ? query.get(name) : fallback;

/** Return the parameter as a time in milliseconds, or null if it is absent or out of range. */
export function getTime(query, name) {
  const time = Number(query.get(name) || NaN);
  return Number.isInteger(time) && Math.abs(time) < Date.UTC(2100) ? time : null;
}
