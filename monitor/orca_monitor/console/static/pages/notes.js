// Behavior notes page: record observed behaviors and their time intervals.

import { getJson } from "../api.js";
import {
  createCard,
  createElement,
  createIcon,
  ignoreDoubleTap,
  renderIfChanged,
  setChildren,
} from "../dom.js";
import { renderExportCard } from "../components/downloads.js";
import { createCoverageCard } from "../components/note_coverage.js";
import { renderNoteForm } from "../components/note_form.js";
import { station } from "../station.js";
import {
  BEHAVIORS,
  MINUTE_MS,
  capitalizeText,
  formatDuration,
  formatInterval,
  formatTimeWithSeconds,
} from "../format.js";
import { writeQueue } from "../writes.js";

const BEHAVIOR_DESCRIPTIONS = {
  traveling: "Steady speed, one heading",
  foraging: "Chasing, long dives, prey",
  socializing: "Breaching, rolling, contact",
  milling: "Slow, no heading, resting",
};
const CHANGE_PATH = "notes/now";

export function renderNotesPage(_, signal) {
  const source = station.name;
  const rows = createElement(".rows");
  const statusLine = createElement("p.note-status", { role: "status" });
  const editor = createElement("dialog.card");
  const loadMoreButton = createElement(
    "button.load-more",
    { hidden: true, onclick: loadOlderNotes },
    "Show older",
  );
  const endNoteButton = createElement(
    "button.end-note",
    { disabled: true, onclick: () => changeBehaviors({ stopped: BEHAVIORS }) },
    createIcon("cross"),
    "Out of sight: end the note",
  );
  const behaviorButtons = BEHAVIORS.map((name) => {
    const onclick = ignoreDoubleTap(() =>
      changeBehaviors({ [getActiveBehaviors().includes(name) ? "stopped" : "started"]: [name] }),
    );
    return createElement(
      "button.behavior-button",
      { style: { "--behavior-color": `var(--${name})` }, "aria-pressed": false, onclick },
      createElement("b", capitalizeText(name)),
      createElement("span", BEHAVIOR_DESCRIPTIONS[name]),
    );
  });
  const [coverageCard, loadCoverage] = createCoverageCard();
  let [openNote, pageCount, saveCount] = [null, 1, 0];
  const getPendingChanges = () =>
    writeQueue.entries.filter(({ path, body }) => path === CHANGE_PATH && body.source === source);

  /** Return the open note's behaviors as they will be once the queued changes are saved. */
  function getActiveBehaviors() {
    return getPendingChanges().reduce(
      (behaviors, { body: { started = [], stopped = [] } }) =>
        [...behaviors, ...started].filter((name) => !stopped.includes(name)),
      openNote?.behaviors ?? [],
    );
  }

  function changeBehaviors(change) {
    const time = station.getTime();
    const subject = `The behavior change at ${formatTimeWithSeconds(time)}`;
    const body = { source, time, ...change };
    writeQueue.enqueue({ method: "POST", path: CHANGE_PATH, body, subject });
  }

  async function loadNotes() {
    const [notes, initialSaveCount] = [[], saveCount];
    let page = { more: true };
    for (let index = 0; index < pageCount && page.more; index++) {
      page = await getJson("notes", { source, before: notes.at(-1)?.id });
      notes.push(...page.notes);
    }
    if (saveCount !== initialSaveCount) return; // The save causes another load.
    openNote = page.open;
    loadMoreButton.hidden = !page.more;
    renderIfChanged(rows, notes, () =>
      notes.length
        ? notes.map((note) => renderNoteRow(note, () => editNote(note)))
        : createElement("p.empty", "No notes yet."),
    );
    showOpenNote();
    await loadCoverage(notes);
  }

  function loadOlderNotes() {
    pageCount++;
    return loadNotes();
  }

  function showOpenNote() {
    const behaviors = getActiveBehaviors();
    endNoteButton.disabled = !behaviors.length;
    behaviorButtons.forEach((button, index) =>
      button.setAttribute("aria-pressed", behaviors.includes(BEHAVIORS[index])),
    );
    if (getPendingChanges().length) statusLine.textContent = "Not saved yet…";
    else if (openNote)
      statusLine.textContent = `Noting since ${formatTimeWithSeconds(openNote.start)}, for ${formatDuration(station.getTime() - openNote.start)}. Tap a behavior to add it, or a highlighted one to stop it.`;
    else statusLine.textContent = "Tap all that you see. The note runs until you end it.";
  }

  function editNote(note) {
    setChildren(
      editor,
      renderNoteForm(note, source, () => editor.close()),
    ).showModal();
  }

  function handleSave({ detail: response }) {
    saveCount++;
    if (response?.source === source) openNote = response.open;
  }

  writeQueue.addEventListener("saved", handleSave, { signal });
  writeQueue.addEventListener("change", showOpenNote, { signal });
  station.subscribe("live", showOpenNote, signal);
  station.keepUpdated(loadNotes, signal);
  const addEarlierNote = () =>
    editNote({
      start: station.getTime() - 10 * MINUTE_MS,
      end: station.getTime(),
      behaviors: [],
      remark: "",
    });
  return createElement(
    ".two-columns",
    createCard(
      "What are the whales doing?",
      createElement(".behavior-buttons", behaviorButtons),
      statusLine,
      endNoteButton,
    ),
    createElement(
      ".stack",
      createCard(
        "Notes",
        createElement(".segment-list", rows, loadMoreButton),
        createElement(
          ".buttons",
          createElement("button", { onclick: addEarlierNote }, "Add an earlier note"),
        ),
      ),
      coverageCard,
      renderExportCard({
        title: "Train a behavior model on these notes",
        command: "orca-train behavior --observations observations.csv",
        resource: "notes",
        tableName: "Observations",
        query: { source },
      }),
    ),
    editor,
  );
}

function renderNoteRow({ start, end, behaviors, remark }, onclick) {
  const timeLabel = end
    ? `${formatInterval(start, end)} · ${formatDuration(end - start)}`
    : `Since ${formatTimeWithSeconds(start)}`;
  const chips = behaviors.map((name) =>
    createElement(
      "span.chip",
      { style: { "--behavior-color": `var(--${name})` } },
      capitalizeText(name),
    ),
  );
  return createElement(
    "button.row",
    { onclick },
    createElement(
      "span.row-summary",
      createElement("span.chips", chips),
      createElement("small", timeLabel),
      remark && createElement("small.remark", remark),
    ),
    createElement("span.muted", "Edit"),
  );
}
