// What the page calls things, and how it writes numbers and times.

export const STATES = {
  no_data: { label: "no data", meaning: "Values are blank or frozen." },
  link_lost: { label: "link lost", meaning: "A source has stopped helping the forecast." },
  unusual: { label: "unusual", meaning: "Values are far from their forecasts, or outside their usual range." },
  surge: { label: "surge", meaning: "A source is outside its usual range, or the forecast draws far more from it than usual." },
  unscored: { label: "not scored" },
  healthy: { label: "no alarm" },
};

// Why an episode is over. Only the first is a recovery.
export const ENDINGS = {
  cleared: { label: "cleared", sentence: "It cleared." },
  expired: { label: "expired in alarm", sentence: "It never cleared: the stream sent nothing for so long that it expired." },
  deleted: { label: "deleted in alarm", sentence: "It never cleared: the stream was deleted." },
  reset: { label: "reset in alarm", sentence: "It never cleared: the stream was started afresh." },
};

export const SCORES = {
  expected_gain: {
    title: "How much the source has to say",
    sentence: "How far it has moved the next forecast. Zero is nothing new.",
    tone: "blue",
  },
  gain: {
    title: "How much it helped",
    sentence: "Above zero, the source made the forecast of this row better. One row's is noisy.",
    tone: "green",
  },
  surprise: {
    title: "How unusual the row was",
    sentence: "Under a sound forecast, about one row in 100 is above 4.6.",
    tone: "ink",
  },
  kl: {
    title: "How much the model listened",
    sentence: "What it drew from the source, helpful or not. This is not the transfer entropy.",
    tone: "violet",
  },
};

export const SOURCE_SCORES = {
  expected_gain: {
    title: "Which source has something to say",
    sentence: "How far each has moved the next forecast, beyond what the others say.",
  },
  total: {
    title: "Which source has helped",
    sentence: "The running total of each one's gain over these rows. It climbs while the source helps, and falls while it misleads. One broken link can pull the others down too.",
  },
};

const UNITS = { day: 86_400, hour: 3600, minute: 60, second: 1 };
const MONTH = (365.25 / 12) * UNITS.day;
const CALENDAR_SLACK = 0.09; // Of a month: February is this much shorter than the mean.

export const count = (number) => number.toLocaleString("en");
export const counted = (number, unit) => `${count(number)} ${unit}${number === 1 ? "" : "s"}`;
export const listing = (names) => new Intl.ListFormat("en-GB").format(names);
export const columnsText = (names) => (names.length ? ` ${names.length > 1 ? "Columns" : "Column"}: ${listing(names)}.` : "");
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const nats = (value) => `${amount(Number(value.toFixed(3)))} nats`;

// Five digits, and two decimals even of a large number, such as a meter's reading.
export function amount(value) {
  const size = Math.abs(value);
  const digits = { maximumSignificantDigits: 5, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
  const isExtreme = size >= 1e15 || (size > 0 && size < 1e-4);
  return (isExtreme ? value.toExponential(3) : value.toLocaleString("en", digits)).replace("-", "−");
}

// Such as "36 hours"; in steps where the model has no times.
export function leadText(steps, { step_seconds }) {
  if (!step_seconds) return counted(steps, "step");
  const months = Math.round(step_seconds / MONTH);
  if (months && Math.abs(step_seconds / MONTH - months) < CALENDAR_SLACK) return counted(steps * months, "month");
  const seconds = steps * step_seconds;
  const unit = Object.keys(UNITS).find((name) => seconds % UNITS[name] === 0);
  return unit ? counted(seconds / UNITS[unit], unit) : `${amount(seconds)} seconds`;
}

export function ago(seconds) {
  const unit = Object.keys(UNITS).find((name) => seconds >= 2 * UNITS[name]);
  return unit ? `${counted(Math.floor(seconds / UNITS[unit]), unit)} ago` : "just now";
}

// Rows' times are shown as they were sent, and never moved to the browser's zone. One that was sent
// with an offset, in seconds, comes in UTC. This puts it back, in milliseconds.
export const onOwnClock = (time, offset) => (time === null ? null : time + 1000 * (offset ?? 0));

// Such as " UTC+02:00", to follow a time. It is empty for a time that was sent without an offset.
export function zoneText(offset) {
  if (!offset) return offset === 0 ? " UTC" : "";
  return ` UTC${offset < 0 ? "−" : "+"}${new Date(1000 * Math.abs(offset)).toISOString().slice(11, 16)}`;
}

// A function that writes these times, in milliseconds, as exactly as the finest of them needs.
export function timeWriter(times) {
  const unit = [UNITS.day, UNITS.minute, UNITS.second].findIndex((seconds) => times.every((time) => time % (1000 * seconds) === 0));
  return (time) => new Date(time).toISOString().replace("T", " ").slice(0, [10, 16, 19][unit] ?? 23);
}

// An episode's start or end: a row's time with any offset, or the server's, which ends in Z.
export function moment(iso, offset) {
  const time = onOwnClock(Date.parse(`${iso.slice(0, 19)}Z`), offset);
  const text = new Date(time).toISOString().slice(0, 19).replace("T", " ");
  return iso.endsWith("Z") ? `${text} UTC` : text.replace(/:00$/, "") + zoneText(offset);
}

export const startOf = ({ start, start_utc_offset }) => moment(start, start_utc_offset);
// No row ends an episode whose stream is gone, so that end is by the server's clock.
export const endOf = ({ ended, end, end_utc_offset, cleared_at }) => (ended === "cleared" ? moment(end, end_utc_offset) : moment(cleared_at));
