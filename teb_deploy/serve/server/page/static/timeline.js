// Where rows stand along the horizontal axis. One step is one unit, and a pause leaves a gap.

import { STATES, count, onOwnClock, timeWriter, zoneText } from "./words.js";

const LONGEST_GAP = 0.15; // Of the rows, so that a long pause does not squeeze them into a corner.
const SHORTEST_GAP = 0.02;
const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const ROUND_STEPS = [1, 2, 5, 10, 20, 50, 100];
const ROUND_TIMES = [
  ...[1, 10, 100, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((some) => some * unit)),
  ...[1, 2, 3, 6, 12].map((some) => some * HOUR),
  ...[1, 2, 3, 7, 14, 28, 56, 91, 182, 364, 1820, 3640].map((some) => some * DAY),
];

export class Timeline {
  // The rows are followed by a place for each step of the horizon.
  constructor({ steps, times, utc_offsets, breaks, alarms, horizon }, { step_seconds }) {
    Object.assign(this, { steps, breaks, alarms, rows: steps.length });
    this.times = times.map((time, row) => onOwnClock(time, utc_offsets[row]));
    this.zones = utc_offsets.map(zoneText);
    this.writeTime = timeWriter(this.times);
    this.places = [0];
    for (let row = 1; row < this.rows + horizon; row++) {
      const missed = (times[row] - times[row - 1]) / (SECOND * step_seconds) || 0;
      const gap = Math.max(Math.min(missed, LONGEST_GAP * this.rows), SHORTEST_GAP * this.rows, 2);
      this.places.push(this.places.at(-1) + (breaks[row] ? gap : 1));
    }
    this.range = [-0.5, this.places.at(-1) + 0.5];
  }

  nearestRow(share) {
    const place = this.range[0] + share * (this.range[1] - this.range[0]);
    const distances = this.places.map((each) => Math.abs(each - place));
    return distances.indexOf(Math.min(...distances));
  }

  shareOf(row) {
    return (this.places[row] - this.range[0]) / (this.range[1] - this.range[0]);
  }

  // The runs of neighbouring rows that pass `test`, with no pause inside any.
  runs(test) {
    const found = [];
    for (const row of this.places.keys()) {
      if (!test(row)) continue;
      if (this.breaks[row] || found.at(-1)?.at(-1) !== row - 1) found.push([]);
      found.at(-1).push(row);
    }
    return found;
  }

  pauses() {
    const ends = [...this.breaks.keys()].filter((row) => this.breaks[row]);
    return ends.map((row) => [this.places[row - 1] + 0.5, this.places[row] - 0.5]);
  }

  // The steps go on past the last row, through the horizon.
  stepAt(row) {
    return row < this.rows ? this.steps[row] : this.steps.at(-1) + row - this.rows + 1;
  }

  // Null for a step that is not on the chart.
  rowOf(step) {
    return [...this.places.keys()].find((row) => this.stepAt(row) === step) ?? null;
  }

  when(row) {
    const time = this.times[row] === null ? "" : `${this.writeTime(this.times[row])}${this.zones[row]}, `;
    return `${time}step ${count(this.steps[row])}`;
  }

  describe(row) {
    return this.when(row) + (this.alarms[row] ? `: ${STATES[this.alarms[row]].label}` : "");
  }

  // At most `most` ticks, each at the first row of a round stretch of time or of steps.
  ticks(most) {
    const isDated = this.times.at(-1) !== null;
    const [values, units] = isDated ? [this.times, ROUND_TIMES] : [this.steps, ROUND_STEPS];
    const known = [...values.keys()].filter((row) => values[row] !== null);
    const startsOf = (unit) => {
      const stretch = (row) => Math.floor(values[row] / unit);
      return known.filter((row) => (row ? stretch(row) !== stretch(row - 1) : values[row] % unit === 0));
    };
    const round = units.map(startsOf).find((rows) => rows.length <= most);
    const rows = [];
    for (const row of round?.length ? round : known) {
      if (!rows.length || this.shareOf(row) - this.shareOf(rows.at(-1)) > 0.9 / most) rows.push(row);
    }
    const writeTime = timeWriter(rows.map((row) => this.times[row]));
    const label = (row) => (isDated ? writeTime(values[row]).replace(" ", "<br>") : count(values[row]));
    return { tickvals: rows.map((row) => this.places[row]), ticktext: rows.map(label) };
  }
}
