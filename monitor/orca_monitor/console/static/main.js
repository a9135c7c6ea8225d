// Entry point: the shared layout and the hash router.

import { buildAddress, claimAddress, parseAddress, updateAddress } from "./address.js";
import { showError } from "./api.js";
import { createElement, createIcon, renderIfChanged, setChildren } from "./dom.js";
import { alarm } from "./components/alarm.js";
import { renderHistoryPage } from "./pages/history.js";
import { renderNotesPage } from "./pages/notes.js";
import { renderNowPage } from "./pages/now.js";
import { renderOverviewPage } from "./pages/overview.js";
import { renderReviewPage } from "./pages/review.js";
import { renderSimilarPage } from "./pages/similar.js";
import { renderSiteFilterPage } from "./pages/site_filter.js";
import { station } from "./station.js";
import { formatCount, formatTime, formatTimeWithZone } from "./format.js";
import { writeQueue } from "./writes.js";

const PAGES = {
  overview: renderOverviewPage,
  now: renderNowPage,
  history: renderHistoryPage,
  review: renderReviewPage,
  similar: renderSimilarPage,
  notes: renderNotesPage,
  teach: renderSiteFilterPage,
};
/** Parameters that remain meaningful for another source. */
const SHARED_PARAMETERS = ["view", "cause", "length", "until"];
const findElement = (selector) => document.querySelector(selector);
const isKnownSource = (name) => station.sources.some((source) => source.name === name);
let pageController = null;

/** Each page renderer takes the URL's query and a signal that aborts on navigation. */
function showPage() {
  if (!station.sources.length) return;
  const { page, query } = claimAddress();
  const name = Object.hasOwn(PAGES, page) ? page : "now";
  const defaultSource = isKnownSource(station.name) ? station.name : station.sources[0].name;
  const source = query.get("source") ?? defaultSource;
  pageController?.abort();
  pageController = null;
  station.selectSource(isKnownSource(source) ? source : defaultSource);
  for (const link of document.querySelectorAll("header a[data-page]")) {
    link.href = buildAddress(link.dataset.page, { source: station.name });
    if (link.closest("nav"))
      link.setAttribute("aria-current", link.dataset.page === name && "page");
  }
  document.body.dataset.page = name;
  if (!isKnownSource(source)) {
    const message = `This console has no source named “${source}”.`;
    return setChildren(findElement("main"), createElement("p.empty", { role: "alert" }, message));
  }
  if (name !== "overview") updateAddress({ source });
  pageController = new AbortController();
  setChildren(findElement("main"), PAGES[name](query, pageController.signal));
  scrollTo(0, 0);
}

function showSaveStatus() {
  const { entries, failure } = writeQueue;
  const element = findElement("#save-status");
  const changes = formatCount(entries.length, "change");
  const discardEntries = () => confirm(`Discard ${changes}?`) && writeQueue.discardEntries();
  element.hidden = !entries.length;
  element.classList.toggle("failed", Boolean(failure));
  renderIfChanged(element, [changes, failure], () =>
    failure
      ? [
          `${changes} not saved yet. ${failure} Retrying…`,
          createElement("button", { onclick: discardEntries }, "Discard"),
        ]
      : `Saving ${changes}…`,
  );
}

function showStatus() {
  if (!pageController) showPage(); // The address's source may only now have become known.
  const { state, headline } = station.source;
  findElement("#status-indicator").dataset.state = state;
  findElement("#status-indicator").textContent = headline;
  findElement("#clock").textContent = formatTimeWithZone(station.getTime());
  document.title = `${headline} · Orca monitor`;
  const sources = station.sources.map(({ name, state, headline }) => [name, state, headline]);
  findElement("#sources").hidden = sources.length < 2;
  const isOverview = document.body.dataset.page === "overview";
  renderIfChanged(findElement("#sources"), [sources, station.name, isOverview], () => [
    createElement(
      "button",
      { "aria-pressed": isOverview, onclick: () => (location.hash = "overview") },
      "All sources",
    ),
    !isOverview && sources.map(renderSourceButton),
  ]);
  renderIfChanged(findElement("#banners"), getBanners(), (banners) => banners.map(renderBanner));
}

function renderSourceButton([name, state, headline]) {
  function onclick() {
    const { page, query } = parseAddress();
    const shared = Object.fromEntries(SHARED_PARAMETERS.map((key) => [key, query.get(key)]));
    location.hash = buildAddress(page, { source: name, ...shared });
  }
  return createElement(
    "button",
    { "aria-pressed": name === station.name, onclick },
    createElement("b", name),
    createElement("span.status-indicator", { "data-state": state }, headline),
  );
}

function getBanners() {
  const { summary, source } = station;
  const note = summary?.open_note;
  return [
    (source.status?.simulated || summary?.simulated) && [
      "simulated",
      "Simulated data. These are not real whales.",
    ],
    source.status?.recording && ["recording", "This source replays a recording. It is not live."],
    station.databaseError && ["warning", station.databaseError],
    summary?.recorded === false && ["warning", "The data directory has no station database yet."],
    source.status?.store_failing && ["warning", "Records cannot be written. The disk may be full."],
    !station.clockIsSet && ["warning", "The station's clock is not set, so its times are wrong."],
    summary?.filter_notice && ["warning", summary.filter_notice, "#teach"],
    note && [
      "note",
      `Noting ${note.behaviors.join(" and ")} since ${formatTime(note.start)}`,
      "#notes",
    ],
  ].filter(Boolean);
}

function renderBanner([kind, text, href]) {
  const iconName = { warning: "warning", note: "eye" }[kind];
  return createElement(
    `${href ? "a" : "p"}.banner.${kind}`,
    { href },
    iconName && createIcon(iconName),
    text,
  );
}

addEventListener("hashchange", showPage);
addEventListener("unhandledrejection", (event) => {
  // api.js throws plain Errors with user-facing messages. Any other rejection is a bug.
  if (event.reason?.constructor === Error) event.preventDefault();
  showError(event.reason);
});
findElement("#banners").before(alarm.element);
writeQueue.addEventListener("change", showSaveStatus);
writeQueue.addEventListener("saved", station.refreshSummary);
writeQueue.sendEntries();
showSaveStatus();
station.addEventListener("live", showStatus);
station.addEventListener("summary", showStatus);
station.startPolling();
