// Controls that choose a period: its length, and its end or a day and an hour.

import { createButtonGroup, createElement, createIconButton, renderIfChanged } from "../dom.js";
import { DAY_MS, HOUR_MS, formatTime, formatZone, toInputDateTime } from "../format.js";
import { station } from "../station.js";

export const PERIOD_LENGTHS_MS = {
  "1 h": HOUR_MS,
  "6 h": 6 * HOUR_MS,
  "24 h": DAY_MS,
  "7 days": 7 * DAY_MS,
  "30 days": 30 * DAY_MS,
};
const [MIN_DATE, MAX_DATE] = ["1950-01-01", "2098-12-31"];

/** Add `count` periods to `time`. Days are calendar days, which may have 23 or 25 hours. */
function addPeriods(time, length, count) {
  const lengthMs = PERIOD_LENGTHS_MS[length];
  if (lengthMs < DAY_MS) return time + count * lengthMs;
  const date = new Date(time);
  return date.setDate(date.getDate() + (count * lengthMs) / DAY_MS);
}

/** Return `{start, end}`. A null `until` tracks the current time. */
export function resolvePeriod({ length, until }) {
  const end = until ?? station.getTime();
  return { start: addPeriods(end, length, -1), end };
}

/** Return the element, and a function that shows a `{length, until}` in it. */
export function createPeriodControls(onSelect) {
  let current;
  const lengthButtons = createElement("");
  const dateInput = createElement("input", {
    ...{ type: "date", "aria-label": "Day", min: MIN_DATE, max: MAX_DATE, required: true },
    onchange: () => dateInput.validity.valid && selectDay(),
    onblur: () => showDate(),
  });
  const hourSelect = createElement("select", {
    "aria-label": "Hour",
    onchange: () =>
      hourSelect.value
        ? onSelect({ length: "1 h", until: Number(hourSelect.value) + HOUR_MS })
        : selectDay(),
  });
  const laterButton = createIconButton("Later", "right", () => shiftPeriod(1));
  const nowButton = createElement(
    "button",
    { onclick: () => onSelect({ ...current, until: null }) },
    "Now",
  );
  const getLastDay = () => toInputDateTime(resolvePeriod(current).end - 1).slice(0, 10);
  const showDate = () => dateInput.value === getLastDay() || (dateInput.value = getLastDay());

  function selectDay() {
    const length = PERIOD_LENGTHS_MS[current.length] < DAY_MS ? "24 h" : current.length;
    onSelect({ length, until: addPeriods(Date.parse(`${dateInput.value}T00:00`), "24 h", 1) });
  }

  function shiftPeriod(count) {
    dateInput.blur();
    onSelect({ ...current, until: addPeriods(resolvePeriod(current).end, current.length, count) });
  }

  function showPeriod(period) {
    current = period;
    const { length, until } = period;
    const lengths = Object.fromEntries(Object.keys(PERIOD_LENGTHS_MS).map((name) => [name, name]));
    renderIfChanged(lengthButtons, length, () =>
      createButtonGroup("Length of the period", lengths, length, (selectedLength) =>
        onSelect({ ...current, length: selectedLength }),
      ),
    );
    // Setting the value while a date is being typed would restart the field's input.
    if (document.activeElement !== dateInput) showDate();
    renderIfChanged(hourSelect, [getLastDay(), length === "1 h" && until], renderHourOptions);
    laterButton.disabled = until == null || until >= station.getTime();
    nowButton.disabled = until == null;
  }

  const element = createElement(
    ".controls",
    lengthButtons,
    createElement(
      ".buttons",
      createElement(
        ".buttons",
        createIconButton("Earlier", "left", () => shiftPeriod(-1)),
        laterButton,
        nowButton,
      ),
      createElement(".buttons", dateInput, hourSelect),
    ),
  );
  return { element, showPeriod };
}

/** When daylight saving changes, the zone's name distinguishes the repeated hour. */
function renderHourOptions([day, selectedEnd]) {
  const dayStart = Date.parse(`${day}T00:00`);
  const hourCount = Math.ceil((addPeriods(dayStart, "24 h", 1) - dayStart) / HOUR_MS);
  const renderOption = (_, index) => {
    const start = dayStart + index * HOUR_MS;
    return createElement(
      "option",
      { value: start, selected: start + HOUR_MS === selectedEnd },
      hourCount === 24 ? formatTime(start) : `${formatTime(start)} ${formatZone(start)}`,
    );
  };
  return [
    createElement("option", { value: "" }, "Any hour"),
    Array.from({ length: hourCount }, renderOption),
  ];
}
