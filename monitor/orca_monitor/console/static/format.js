// Format times, numbers and labels for display. Times are in the browser's time zone.

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;
export const BEHAVIORS = ["traveling", "foraging", "socializing", "milling"];

function createFormatter(options) {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (time) => format.format(time);
}

const HOUR_AND_MINUTE = { hour: "2-digit", minute: "2-digit" };
export const formatTime = createFormatter(HOUR_AND_MINUTE);
export const formatTimeWithSeconds = createFormatter({ ...HOUR_AND_MINUTE, second: "2-digit" });
export const formatTimeWithZone = createFormatter({
  ...HOUR_AND_MINUTE,
  second: "2-digit",
  timeZoneName: "short",
});
export const formatDate = createFormatter({ month: "short", day: "numeric" });
export const formatDateWithYear = createFormatter({
  year: "numeric",
  month: "short",
  day: "numeric",
});
export const formatDateTime = (time) => `${formatDate(time)}, ${formatTime(time)}`;
const formatHourWithZone = createFormatter({ hour: "2-digit", timeZoneName: "short" });
export const formatZone = (time) => formatHourWithZone(time).split(/\s/).at(-1);

/** The zones are named if daylight saving changes during the interval. */
export function formatInterval(start, end) {
  const hasZoneChange = new Date(start).getTimezoneOffset() !== new Date(end).getTimezoneOffset();
  const [startZone, endZone] = [start, end].map((time) =>
    hasZoneChange ? ` ${formatZone(time)}` : "",
  );
  const formatEnd = formatDate(start) === formatDate(end) ? formatTime : formatDateTime;
  return `${formatDateTime(start)}${startZone} – ${formatEnd(end)}${endZone}`;
}

export const formatFileOffset = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

/** A segment of a file without a time is identified by its offset and the file's name. */
export const formatSegmentTime = ({ file, start }) =>
  file?.has_time === false ? formatFileOffset(file.offset_s) : formatTimeWithSeconds(start);
export const formatSegmentDate = ({ file, start }, format = formatDate) =>
  file?.has_time === false ? file.name : format(start);

/** Return the value for a `datetime-local` input. */
export const toInputDateTime = (time) =>
  new Date(time - new Date(time).getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 19);

export function formatDuration(durationMs) {
  if (durationMs < 2 * MINUTE_MS) return `${Math.max(Math.round(durationMs / 1000), 0)} s`;
  const minutes = Math.round(durationMs / MINUTE_MS);
  if (durationMs >= 2 * DAY_MS) return `${Math.round(durationMs / DAY_MS)} days`;
  if (minutes < 60) return `${minutes} min`;
  return `${Math.floor(minutes / 60)} h ${String(minutes % 60).padStart(2, "0")} min`;
}

export const formatAge = (ageMs) =>
  ageMs < MINUTE_MS ? "under a minute ago" : `${formatDuration(ageMs)} ago`;

export const formatNumber = (value) => value.toLocaleString();
export const formatCount = (value, noun) =>
  `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Round down, so that 100% is shown only if `part` equals `total`. */
export const formatPercentage = (part, total) =>
  1000 * part < total ? "< 0.1%" : `${Math.floor((1000 * part) / total) / 10}%`;

/** Format as degrees and decimal minutes, as on a nautical chart. */
export function formatCoordinate(degrees, [positive, negative]) {
  const thousandths = Math.round(Math.abs(degrees) * 60_000);
  const minutes = ((thousandths % 60_000) / 1000).toFixed(3).padStart(6, "0");
  return `${Math.floor(thousandths / 60_000)}° ${minutes}′ ${degrees < 0 ? negative : positive}`;
}

export const formatSpecies = ({ species }) =>
  species && `${species.label} ${Math.floor(100 * species.probabilities[species.label])}%`;
export const formatSpeciesCounts = (counts) =>
  Object.entries(counts)
    .map(([label, count]) => `${formatNumber(count)} ${label}`)
    .join(", ");

export const formatBehavior = ({ behavior }) =>
  behavior && `${behavior.label}${behavior.simulated ? " (simulated)" : ""}`;

export function formatBehaviorBudget({ behavior }) {
  const fractions = Object.entries(behavior?.shares ?? {});
  const parts = fractions
    .map(([label, fraction]) => `${label} ${Math.round(100 * fraction)}%`)
    .join(", ");
  return parts && `${parts}${behavior.simulated ? " (simulated model)" : ""}`;
}
