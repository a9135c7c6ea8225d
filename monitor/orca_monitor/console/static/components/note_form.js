// The form that adds, edits or deletes one behavior note.

import { getJson } from "../api.js";
import { DOUBLE_TAP_MS, createElement } from "../dom.js";
import { BEHAVIORS, HOUR_MS, capitalizeText, formatDuration, toInputDateTime } from "../format.js";
import { writeQueue } from "../writes.js";

const MAX_REMARK_LENGTH = 1000;
/** A longer note may have a time in the wrong half of the day, so it needs confirmation. */
const MAX_PLAUSIBLE_DURATION_MS = 3 * HOUR_MS;

/** `note` has no `id` if it is new. `closeForm()` is called when the form is done. */
export function renderNoteForm(note, source, closeForm) {
  const [startInput, endInput] = [0, 1].map(() =>
    createElement("input", { type: "datetime-local", step: 1 }),
  );
  const checkboxes = BEHAVIORS.map((value) => createElement("input", { type: "checkbox", value }));
  const remark = createElement("textarea", { maxlength: MAX_REMARK_LENGTH, rows: 2 });
  const message = createElement("p.error", { role: "alert" });
  const saveButton = createElement("button.primary", "Save");
  // An unedited input keeps its timestamp, since local time is ambiguous when daylight saving ends.
  const parseInputTime = (input, originalTime) =>
    input.value === input.dataset.original ? originalTime : Date.parse(input.value);

  /** Show `note` in each field that has not been edited. */
  function showNote() {
    for (const [input, time] of [
      [startInput, note.start],
      [endInput, note.end],
    ]) {
      const editedValue = input.value === input.dataset.original ? "" : input.value;
      input.value = time == null ? "" : toInputDateTime(time);
      Object.assign(input.dataset, { original: input.value });
      Object.assign(input, { value: editedValue || input.value, required: time != null });
    }
    for (const checkbox of checkboxes)
      checkbox.defaultChecked = note.behaviors.includes(checkbox.value);
    remark.defaultValue = note.remark;
  }

  async function submitChange(method, fields) {
    if (saveButton.disabled) return;
    saveButton.disabled = true;
    message.textContent = "Not saved yet…";
    const path = note.id ? `notes/${note.id}` : "notes";
    const write = { method, path, body: { ...fields, version: note.version }, subject: "The note" };
    // If the form closed at once, the second tap of a double tap would hit the page behind it.
    const minDelay = new Promise((resolve) => setTimeout(resolve, DOUBLE_TAP_MS));
    const { error } = await writeQueue.enqueue(write, () => form.checkVisibility()).result;
    if (!error) {
      message.textContent = "";
      await minDelay;
      return form.isConnected && closeForm();
    }
    saveButton.disabled = false;
    message.textContent = error.message;
    if (!note.id) return;
    // After a conflict, show the other device's changes together with the edits made here.
    const latest = await getJson(path);
    if (latest.version === note.version) return;
    message.textContent +=
      latest.remark === note.remark ? "" : ` Its remark is now “${latest.remark}”.`;
    note = latest;
    showNote();
  }

  function onsubmit(event) {
    event.preventDefault();
    const [start, end] = [
      parseInputTime(startInput, note.start),
      parseInputTime(endInput, note.end),
    ];
    const isNewInterval = start !== note.start || end !== note.end;
    const question = `This note lasts ${formatDuration(end - start)}. Are its dates, and a.m. or p.m., right?`;
    if (isNewInterval && end && end - start > MAX_PLAUSIBLE_DURATION_MS && !confirm(question))
      return;
    const behaviors = checkboxes.filter(({ checked }) => checked).map(({ value }) => value);
    submitChange(note.id ? "PUT" : "POST", { source, start, end, behaviors, remark: remark.value });
  }

  const deleteNote = () => confirm("Delete this note?") && submitChange("DELETE");
  const form = createElement(
    "form.stack",
    { onsubmit },
    createElement("h2", note.id ? "Edit the note" : "Add a note"),
    createElement(
      ".fields",
      createElement("label", "From", startInput),
      createElement("label", "To", endInput),
      checkboxes.map((checkbox) =>
        createElement("label.switch", checkbox, capitalizeText(checkbox.value)),
      ),
    ),
    createElement("label", "Remark", remark),
    message,
    createElement(
      ".buttons",
      saveButton,
      createElement("button", { type: "button", onclick: closeForm }, "Cancel"),
      note.id && createElement("button.danger", { type: "button", onclick: deleteNote }, "Delete"),
    ),
  );
  showNote();
  return form;
}
