// Site filter page: fit a filter to the rejected segments, preview it and apply it.

import { getJson, sendJson } from "../api.js";
import {
  createButtonGroup,
  createCard,
  createElement,
  createIcon,
  renderIfChanged,
  createStatistic,
  setChildren,
} from "../dom.js";
import { ReviewPanel } from "../components/review_panel.js";
import { station } from "../station.js";
import { formatCount, formatDateTime, formatNumber } from "../format.js";

const GROUPS = { confirmed: "Confirmed", others: "Not reviewed", rejected: "Rejected" };
const FIT_TIMEOUT_MS = 600_000;

export function renderSiteFilterPage(_, signal) {
  const state = createElement("section.card.filter-state", { role: "status" });
  const reviews = createElement("p.readout");
  const errorMessage = createElement("p.error", { role: "alert" });
  const previewSummary = createElement(".stack");
  const groups = createElement(".controls");
  const panel = new ReviewPanel(signal);
  const { list } = panel;
  const outdatedNotice = createElement(
    "p.banner.warning",
    { hidden: true },
    "Reviews have changed since this preview. Fit again to include them.",
  );
  const fitButton = createElement("button.primary", { onclick: fitFilter }, "Fit and preview");
  const applyButton = createElement(
    "button.primary",
    { disabled: true, onclick: applyFilter },
    "Apply this filter",
  );
  const preview = createElement(
    ".stack.preview",
    { hidden: true },
    previewSummary,
    outdatedNotice,
    createElement(
      ".review",
      panel.element,
      createCard("What it would have suppressed", groups, list.element),
    ),
  );
  let [proposal, appliedId] = [null, null];

  function showStatus(status) {
    const { confirmed, rejected } = status.reviews;
    appliedId = status.id;
    reviews.textContent = `${formatNumber(rejected)} rejected, ${formatNumber(confirmed)} confirmed`;
    outdatedNotice.hidden = !(status.review_version > proposal?.review_version);
    state.dataset.state = status.state;
    renderIfChanged(state, { ...status, reviews: null, review_version: null }, () =>
      renderFilterStatus(status, () => changeFilter("DELETE")),
    );
  }

  async function changeFilter(method, body) {
    const request = sendJson(method, "filter", { ...body, replaces: appliedId });
    const status = await request.finally(station.refreshSummary);
    showProposal(null);
    showStatus(status);
    scrollTo(0, 0);
  }

  async function fitFilter() {
    showProposal(null);
    Object.assign(fitButton, { disabled: true, textContent: "Fitting…" });
    await sendJson("POST", "filter/preview", {}, FIT_TIMEOUT_MS).then(
      showProposal,
      (error) => (errorMessage.textContent = error.message),
    );
    Object.assign(fitButton, { disabled: false, textContent: "Fit and preview" });
  }

  async function applyFilter() {
    const suppressedConfirmedCount = proposal.confirmed.count;
    if (
      suppressedConfirmedCount &&
      !confirm(
        `This filter would have suppressed ${formatCount(suppressedConfirmedCount, "confirmed segment")}. Apply it?`,
      )
    )
      return;
    await changeFilter("PUT", { id: proposal.id });
  }

  function showProposal(newProposal) {
    proposal = newProposal;
    sessionStorage.setItem("filter-preview", JSON.stringify(proposal));
    outdatedNotice.hidden = true;
    errorMessage.textContent = "";
    preview.hidden = applyButton.disabled = !newProposal;
    if (!newProposal) return list.clear();
    setChildren(previewSummary, renderPreviewSummary(newProposal));
    showGroup(Object.keys(GROUPS).find((name) => newProposal[name].count) ?? "rejected");
    previewSummary.scrollIntoView({ behavior: "smooth", block: "center" });
  }

  function showGroup(groupName) {
    const { count: suppressedCount, newest } = proposal[groupName];
    const names = Object.entries(GROUPS).map(([name, label]) => [
      name,
      `${label} (${formatNumber(proposal[name].count)})`,
    ]);
    setChildren(
      groups,
      createButtonGroup("Segments to show", Object.fromEntries(names), groupName, showGroup),
      suppressedCount > newest.length && createElement("span.muted", `The newest ${newest.length}`),
    );
    list.loadSegments({
      segments: newest,
      emptyMessage: "It would have suppressed none of these.",
    });
  }

  showProposal(JSON.parse(sessionStorage.getItem("filter-preview")));
  station.keepUpdated(() => getJson("filter").then(showStatus), signal);
  return createElement(
    ".stack",
    state,
    createElement(
      ".steps",
      createCard(
        "1 · Reject the noise",
        reviews,
        createElement(
          "p.muted",
          "Reject about ten segments of the noise that causes false positives. Also confirm real calls, so that the filter preserves them.",
        ),
        createElement("a.button", { href: "#review" }, "Review segments"),
      ),
      createCard(
        "2 · Preview",
        createElement(
          "p.muted",
          "The station fits a filter to your reviews, and evaluates it on stored segments. Nothing changes yet.",
        ),
        errorMessage,
        fitButton,
      ),
      createCard(
        "3 · Apply",
        createElement(
          "p.muted",
          "From then on, segments of that sound alone are suppressed. They stay on record, but start no encounter. You can undo it.",
        ),
        applyButton,
      ),
      preview,
    ),
  );
}

function renderFilterStatus({ state, applied, taught_from: exampleCount, notice }, onclick) {
  const [headline, detail, removeLabel] = {
    none: ["No site filter", "No detection is suppressed."],
    active: [
      "Site filter is on",
      applied &&
        `Fitted to ${formatCount(exampleCount, "rejected segment")}, and applied ${formatDateTime(applied)}.`,
      "Undo: remove the filter",
    ],
    set_aside: ["Site filter is disabled", notice, "Remove the filter"],
  }[state];
  return [
    createIcon(state === "set_aside" ? "warning" : "filter"),
    createElement(
      "",
      createElement("h1", headline),
      createElement(
        "p.muted",
        detail,
        state === "active" && [
          " ",
          createElement("a", { href: "#review?view=suppressed" }, "Hear what it suppresses"),
        ],
      ),
    ),
    removeLabel && createElement("button.danger", { onclick }, removeLabel),
  ];
}

function renderPreviewSummary({ rejected, confirmed, others, warnings }) {
  const formatRatio = ({ count: suppressedCount, total }) =>
    `${formatNumber(suppressedCount)} of ${formatNumber(total)}`;
  const confirmedStatistic = confirmed.total
    ? createStatistic(formatRatio(confirmed), "confirmed orca segments would be lost")
    : createStatistic("Not checked", "against this site's orcas: confirm some first");
  confirmedStatistic.classList.toggle("critical", confirmed.count > 0);
  return [
    createElement(
      ".statistics",
      createStatistic(formatRatio(rejected), "rejected segments would be suppressed"),
      createStatistic(formatRatio(others), "recent, unreviewed segments would be suppressed"),
      confirmedStatistic,
    ),
    createElement(
      "p.muted",
      "The filter was fitted to the rejected and confirmed segments, so only the unreviewed ones are an independent test. Listen to some, and confirm any orca before you fit again.",
    ),
    warnings.map((warning) => createElement("p.banner.warning", createIcon("warning"), warning)),
  ];
}
