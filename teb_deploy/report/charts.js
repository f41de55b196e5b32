// Draws the charts that charts.py describes, with one zoom and one cursor for all of them.
// Plotly reads markup in its text, so users' text reaches it only through `escaped`.

const MARGIN = { l: 62, r: 14, t: 6, b: 48 };
const PRINT_WIDTH = 670; // Pixels: A4 less its margins, which Letter holds too.
const SHORT_SERIES = 100; // Rows. Many shorter series, such as trials, open side by side.
const SERIES_AT_FIRST = 20; // Of those, so many are in view when the page opens.
const MARKS_IN_FULL = 20; // More than these fade, or they would hide the lines.
const FEWEST_ROWS = 4;
const DAY = 86_400_000;

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function unpacked(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

function runningSum(steps) {
  let sum = 0;
  return steps.map((step) => (sum += step));
}

const [library, json] = await Promise.all([unpacked("library"), unpacked("data")]);
document.head.append(Object.assign(document.createElement("script"), { textContent: library }));

const data = JSON.parse(json);
const numbers = runningSum(data.number);
const times = data.time && runningSum(data.time).map((microseconds) => microseconds / 1000);
const everySeries = { name: null, start: 0, stop: numbers.length };
// Rows share a stretch if a line may join them: they are of one series, with no break between.
const stretch = new Int32Array(numbers.length);
data.cuts.forEach((start, at) => stretch.fill(at, start, data.cuts[at + 1]));
const figures = [...document.querySelectorAll(".chart")];

// What is shown: a series, a lead, a range of the horizontal axis and its clock, and the row that is read off.
const view = { series: data.series[0], lead: 0, from: 0, to: 1, clock: null, row: null, printing: false };

// Rows and their places

const isDated = () => times !== null && view.series !== everySeries;
const place = (row) => (view.series === everySeries ? row : (times ?? numbers)[row]);
const dateText = (time) => new Date(time).toISOString().replace("T", " ").slice(0, -1);
const clockOf = (row) => data.clocks.findLast((clock) => clock.start <= row);
const onClock = (time, clock) => time + 1000 * clock.offset;
// An axis must run evenly, so all of it keeps the clock of the row in its middle, and names that.
const axisValue = (at) => (isDated() ? dateText(onClock(at, view.clock)) : at);
const parsed = (text) => Date.parse(text.replace(" ", "T") + (text.length > 10 ? "Z" : ""));
const fromAxis = (value) => (isDated() ? parsed(value) - onClock(0, view.clock) : value);
const seriesOf = (row) => data.series.findLast((series) => series.start <= row);
const isExact = (unit) => times?.every((time) => time % unit === 0) && !(unit === DAY && data.clocks[0].zone);
const timeLength = [10, 16, 19][[DAY, 60_000, 1000].findIndex(isExact)];
const timeText = (row) => dateText(onClock(times[row], clockOf(row))).slice(0, timeLength) + clockOf(row).zone;

function rowText(row) {
  const when = times ? timeText(row) : `row ${numbers[row].toLocaleString("en")}`;
  return view.series === everySeries ? `${when} of series ${seriesOf(row).name}` : when;
}

function nearestRow(at) {
  let [low, high] = [view.series.start, view.series.stop - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (place(middle) < at) low = middle;
    else high = middle;
  }
  return at - place(low) <= place(high) - at ? low : high;
}

// The visible rows, in groups no wider than a pixel. Groups join only within a stretch.
function pixelColumns(pixels) {
  const first = Math.max(nearestRow(view.from) - 1, view.series.start);
  const last = Math.min(nearestRow(view.to) + 1, view.series.stop - 1);
  const columns = [];
  for (let row = first; row <= last; row++) {
    const pixel = Math.floor((pixels * (place(row) - view.from)) / (view.to - view.from));
    if (columns.at(-1)?.pixel === pixel) columns.at(-1).last = row;
    else columns.push({ pixel, first: row, last: row, joins: stretch[row] === stretch[row - 1] });
  }
  return columns;
}

// Values

function addRunningTracks() {
  const lines = data.charts.flatMap((chart) => chart.lines);
  const byLead = (lines.find((line) => line.label === "gain")?.tracks ?? []).map(runningTracks);
  const running = lines.filter((line) => ["mean", "total"].includes(line.style) && !line.tracks.length);
  for (const line of running) line.tracks = byLead.map((tracks) => tracks[line.style]);
}

function runningTracks(gain) {
  const tracks = { mean: gain.map(() => null), total: gain.map(() => null) };
  for (const { start, stop } of data.series) {
    const rows = [];
    for (let row = start; row < stop; row++) if (gain[row] !== null) rows.push(row);
    const totals = runningSum([0, ...rows.map((row) => gain[row])]);
    const reach = Math.ceil(Math.max(Math.sqrt(rows.length), rows.length / 100) / 2);
    rows.forEach((row, at) => {
      const [first, after] = [Math.max(at - reach, 0), Math.min(at + reach + 1, rows.length)];
      tracks.total[row] = +totals[at + 1].toFixed(3);
      tracks.mean[row] = +((totals[after] - totals[first]) / (after - first)).toFixed(3);
    });
  }
  return tracks;
}

const atLead = (tracks) => tracks[view.lead] ?? tracks[0];

// The rows of a column's lowest and highest value, so that no peak is lost. None if all are blank.
function extremes(track, column) {
  let low, high;
  for (let row = column.first; row <= column.last; row++) {
    if (track[row] === null) continue;
    if (!(track[low] <= track[row])) low = row;
    if (!(track[high] >= track[row])) high = row;
  }
  return { low, high };
}

// Unbroken runs of the columns in which a track has values.
function runs(track, columns) {
  const found = [];
  let isOpen = false;
  for (const column of columns) {
    const { low, high } = extremes(track, column);
    if (low !== undefined) {
      if (!(isOpen && column.joins)) found.push([]);
      found.at(-1).push({ ...column, low, high });
    }
    isOpen = low !== undefined;
  }
  return found;
}

// Marks

// One trace of several separate shapes, each a list of [place, value].
function shapesTrace(shapes, style) {
  const points = shapes.flatMap((shape) => [...shape, [shape.at(-1)[0], null]]);
  return { x: points.map(([at]) => axisValue(at)), y: points.map(([, value]) => value), mode: "lines", ...style };
}

function lineTrace(line, columns, chart) {
  const track = atLead(line.tracks);
  const shown = ({ low, high }) => (low === high ? [low] : [Math.min(low, high), Math.max(low, high)]);
  // An angle has no extremes, so each column shows its first.
  const rows = (column) => (chart.turn ? [column.first] : shown(column));
  const shapes = runs(track, columns).map((run) => run.flatMap(rows).map((row) => [place(row), track[row]]));
  const color = colour(line.colour);
  if (line.style === "dots") {
    return shapesTrace(shapes, { mode: "markers", marker: { color, size: columns.length > 200 ? 3 : 5 } });
  }
  // A point that has no neighbour would not show as a line, so it becomes a short dash.
  const dash = (view.to - view.from) / 1000;
  const visible = shapes.map((shape) => (shape[1] ? shape : [-dash, dash].map((by) => [shape[0][0] + by, shape[0][1]])));
  const width = line.style === "line" ? (columns.length > 200 ? 1 : 1.6) : 2;
  const dashes = line.label === "baseline" && columns.length <= 200 ? "dot" : "solid";
  return shapesTrace(visible, { line: { color, width, dash: dashes, simplify: false } });
}

function bandTrace({ band, turn }, columns) {
  const [low, high] = [atLead(band.low), atLead(band.high)];
  const outline = (run) => [
    ...run.map((column) => [place(column.first), low[column.low]]),
    ...run.map((column) => [place(column.first), high[extremes(high, column).high]]).reverse(),
  ];
  // An angle's band is a box for each row, in two parts where it passes the end of the turn.
  const half = (view.to - view.from) / columns.length / 2;
  const boxes = ({ first: row }) => {
    if (low[row] === null) return [];
    const arcs = low[row] <= high[row] ? [[low[row], high[row]]] : [[low[row], turn[1]], [turn[0], high[row]]];
    const [left, right] = [place(row) - half, place(row) + half];
    return arcs.map(([bottom, top]) => [[left, bottom], [right, bottom], [right, top], [left, top]]);
  };
  const shapes = turn ? columns.flatMap(boxes) : runs(low, columns).map(outline);
  return shapesTrace(shapes, { fill: "toself", fillcolor: `${colour("blue")}38`, line: { width: 0 } });
}

function alarmTrace(spans, [bottom, top]) {
  const least = (view.to - view.from) / 600;
  const boxes = spans
    .filter(([first]) => first >= view.series.start && first < view.series.stop)
    .map(([first, last]) => [place(first) - least, place(last) + least])
    .map(([left, right]) => [[left, bottom], [right, bottom], [right, top], [left, top]]);
  return shapesTrace(boxes, { fill: "toself", fillcolor: `${colour("red")}38`, line: { width: 0 } });
}

// An upright line just before each marked row, which is where a backtest's periods start.
function markTrace([bottom, top]) {
  const places = (data.marks ?? [])
    .filter((row) => row > view.series.start && row < view.series.stop)
    .map((row) => (place(row - 1) + place(row)) / 2)
    .filter((at) => at > view.from && at < view.to);
  if (!places.length) return null;
  const lines = places.map((at) => [[at, bottom], [at, top]]);
  const opacity = Math.min(1, MARKS_IN_FULL / places.length);
  return shapesTrace(lines, { opacity, line: { color: colour("grey"), width: 1, dash: "dot" } });
}

// One very unsure forecast must not flatten the lines, so the band may run off the chart.
function valueRange(chart, lines, band) {
  const known = (trace) => trace.y.filter((value) => value !== null);
  const values = [...lines.flatMap(known), ...chart.includes, ...(chart.turn ?? [])];
  if (!values.length) return [0, 1];
  let [low, high] = [Math.min(...values), Math.max(...values)];
  const room = (high - low) / 4;
  const edges = band ? known(band) : [];
  [low, high] = [Math.max(Math.min(low, ...edges), low - room), Math.min(Math.max(high, ...edges), high + room)];
  const margin = 0.06 * (high - low) || 0.1 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

function horizontalAxis(width) {
  const axis = { type: isDated() ? "date" : "linear", range: [view.from, view.to].map(axisValue), showgrid: false, zeroline: false };
  const ticks = Math.max(Math.floor(width / 110), 2);
  if (isDated()) return { ...axis, nticks: ticks + 1 };
  if (view.series !== everySeries) return { ...axis, nticks: ticks + 1, tickformat: "," };
  const visible = data.series.filter(({ start }) => start >= view.from && start <= view.to);
  const named = visible.filter((_, at) => at % Math.ceil(visible.length / ticks) === 0);
  return { ...axis, tickvals: named.map(({ start }) => start), ticktext: named.map(({ name }) => tickText(name, 14)) };
}

function tickText(name, most) {
  return escaped(name.length > most ? `${name.slice(0, most / 2 - 1)}…${name.slice(-most / 2)}` : name);
}

function zoneLabels() {
  if (!isDated() || !view.clock.zone) return [];
  const text = `UTC${view.clock.zone.replace(" UTC", "")}`;
  const corner = { xref: "paper", yref: "paper", x: 0, y: 0, xanchor: "left", yanchor: "top" };
  return [{ ...corner, text, xshift: -MARGIN.l, yshift: -32, showarrow: false }];
}

function verticalAxis(chart, range) {
  const axis = { range, fixedrange: true, nticks: 6, exponentformat: "SI", gridcolor: colour("rule"), zerolinecolor: colour("rule") };
  const { classes } = chart.lines[0];
  if (chart.turn) return { ...axis, tick0: chart.turn[0], dtick: (chart.turn[1] - chart.turn[0]) / 4 };
  if (chart.lines.length > 1 || !classes.length) return axis;
  const named = [...classes.keys()].filter((at) => at % Math.ceil(classes.length / 6) === 0);
  return { ...axis, tickvals: named, ticktext: named.map((at) => tickText(classes[at], 8)) };
}

function drawChart(figure, chart, shaded, columns, width) {
  const lines = chart.lines.map((line) => lineTrace(line, columns, chart));
  const band = chart.band && bandTrace(chart, columns);
  const range = valueRange(chart, lines, band);
  // The baseline goes to the back and the forecast to the front.
  const ordered = lines.length === 3 ? [lines[2], lines[0], lines[1]] : lines;
  const traces = [alarmTrace(shaded, range), markTrace(range), band, ...ordered].filter(Boolean);
  const layout = {
    width,
    height: figure.querySelector(".frame").clientHeight,
    margin: MARGIN,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 11, color: colour("soft") },
    annotations: zoneLabels(),
    showlegend: false,
    hovermode: false,
    // A finger must still scroll the page, so it zooms with the buttons.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...horizontalAxis(width), tickangle: 0, ticks: "outside", ticklen: 3, tickcolor: colour("grey"), showline: true, linecolor: colour("grey") },
    yaxis: verticalAxis(chart, range),
  };
  figure.querySelectorAll(".lead").forEach((label, at) => (label.hidden = at !== view.lead));
  Plotly.react(figure.querySelector(".plot"), traces, layout, { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false });
}

function draw() {
  const width = view.printing ? PRINT_WIDTH : byId("charts").clientWidth;
  view.clock = clockOf(nearestRow((view.from + view.to) / 2));
  const columns = pixelColumns(width - MARGIN.l - MARGIN.r);
  figures.forEach((figure, at) => drawChart(figure, data.charts[at], data.shaded[at], columns, width));
  const series = view.series === everySeries ? "Series side by side" : data.series.length > 1 ? view.series.name : "Shown";
  const rows = [view.from, view.to].map((at) => rowText(nearestRow(at))).join(" to ");
  byId("shown").textContent = `${series}: ${rows}, forecast ${byId("lead").value}.`;
  readOff(view.row);
}

// Reading off

function readOff(row) {
  view.row = row !== null && place(row) >= view.from && place(row) <= view.to ? row : null;
  const text = (tracks, classes = []) => {
    const value = view.row === null ? null : atLead(tracks)[view.row];
    return value === null ? "" : (classes[value] ?? String(value).replace("-", "−"));
  };
  byId("pointed").textContent = view.row === null ? "Drag to zoom; point to read." : rowText(row);
  const share = view.row === null ? 0 : (place(row) - view.from) / (view.to - view.from);
  figures.forEach((figure, at) => {
    const { lines, band } = data.charts[at];
    const texts = lines.map((line) => text(line.tracks, line.classes));
    if (band) texts.push(text(band.low) && `${text(band.low)} to ${text(band.high)}`);
    figure.querySelectorAll("output").forEach((output, index) => (output.textContent = texts[index]));
    const cursor = figure.querySelector(".cursor");
    cursor.hidden = view.row === null;
    cursor.style.left = `calc(${MARGIN.l}px + ${share} * (100% - ${MARGIN.l + MARGIN.r}px))`;
  });
}

// Controls

function zoom(from, to) {
  const { start, stop } = view.series;
  const step = (place(stop - 1) - place(start)) / (stop - start) || 1;
  const [first, last] = [place(start) - step / 4, place(stop - 1) + step / 4];
  const span = Math.min(Math.max(to - from, FEWEST_ROWS * step), last - first);
  view.from = to - from < last - first ? clamp((from + to - span) / 2, first, last - span) : first;
  view.to = view.from + span;
  draw();
}

const showAll = () => zoom(-Infinity, Infinity);

function move(shift, factor) {
  const span = view.to - view.from;
  const centre = factor < 1 && view.row !== null ? place(view.row) : view.from + span * (0.5 + shift);
  zoom(centre - (span * factor) / 2, centre + (span * factor) / 2);
}

function offerSeries() {
  const choices = [...data.series, everySeries];
  const select = byId("series");
  select.append(...choices.map(({ name }) => new Option(name ?? "all, side by side")));
  select.parentElement.hidden = false;
  if (numbers.length / data.series.length < SHORT_SERIES && data.series.length >= SERIES_AT_FIRST) select.selectedIndex = data.series.length;
  view.series = choices[select.selectedIndex];
  select.onchange = () => {
    Object.assign(view, { series: choices[select.selectedIndex], row: null });
    showAll();
  };
}

function listen(frame) {
  frame.querySelector(".plot").on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change) zoom(fromAxis(change["xaxis.range[0]"]), fromAxis(change["xaxis.range[1]"]));
  });
  frame.querySelector(".plot").on("plotly_doubleclick", showAll);
  frame.onpointermove = frame.onpointerdown = (event) => {
    const { left, width } = frame.getBoundingClientRect();
    const share = clamp((event.clientX - left - MARGIN.l) / (width - MARGIN.l - MARGIN.r), 0, 1);
    readOff(nearestRow(view.from + share * (view.to - view.from)));
  };
  frame.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const row = view.row === null ? nearestRow((view.from + view.to) / 2) : view.row + by;
    if (row < view.series.start || row >= view.series.stop) return;
    const half = (view.to - view.from) / 2;
    if (place(row) < view.from || place(row) > view.to) zoom(place(row) - half, place(row) + half);
    readOff(row);
  };
}

function setPrinting(printing) {
  view.printing = printing;
  document.documentElement.classList.toggle("printing", printing);
  draw();
}

addRunningTracks();
if (data.series.length > 1) offerSeries();
byId("controls").hidden = false;
if (view.series === everySeries) zoom(0, data.series[SERIES_AT_FIRST]?.start ?? Infinity);
else showAll();
document.querySelectorAll(".frame").forEach(listen);
byId("earlier").onclick = () => move(-0.5, 1);
byId("later").onclick = () => move(0.5, 1);
byId("in").onclick = () => move(0, 1 / 3);
byId("out").onclick = () => move(0, 3);
byId("all").onclick = showAll;
byId("lead").onchange = () => {
  view.lead = byId("lead").selectedIndex;
  draw();
};
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth && !view.printing) draw();
  drawnWidth = innerWidth;
});
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
