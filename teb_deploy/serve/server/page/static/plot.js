// Draws one chart with plotly. A chart has `lines`, and may have a `band`, a `fixed` range or values
// that its range `includes`, and the `turn` of an angle or the names of `classes`.

export const MARGIN = { l: 52, r: 34, t: 8, b: 38 };
const OUTER_SHARE = 0.05; // The usual range leaves out this share of the values at each end.
const WILD = 5; // Usual ranges. A value farther out would squeeze the others into a flat line.
const TICK_WIDTH = 76; // Pixels, for a date.
const MOST_CLASS_TICKS = 6;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const clamp = (value, [low, high]) => Math.min(Math.max(value, low), high);
const known = (values) => values.filter(Number.isFinite);
// Plotly reads markup in its text, so users' text reaches it only through this.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

// Empty where there are too few values to leave any out.
function usualRange(values) {
  const sorted = known(values).sort((a, b) => a - b);
  const outer = Math.ceil(OUTER_SHARE * sorted.length);
  return sorted.length > 2 * outer ? [sorted[outer], sorted.at(-1 - outer)] : [];
}

// The limits beyond which a value is wild. Beside a nearly constant line, none is.
function wildLimits(values) {
  const [low, high] = usualRange(values);
  return high > low ? [low - WILD * (high - low), high + WILD * (high - low)] : [-Infinity, Infinity];
}

// All of the first line that is not wild is in view, and the usual range of each other line.
// One wild observation throws several forecasts off, so their extremes get only a little room.
function valueRange({ lines: [first, ...others], band, includes = [], fixed }) {
  if (fixed) return withMargin(fixed);
  const limits = wildLimits(first.values);
  const tame = (values) => known(values).filter((value) => value === clamp(value, limits));
  const inView = [...tame(first.values), ...others.flatMap((line) => usualRange(tame(line.values))), ...includes];
  if (!inView.length) return [0, 1];
  const [low, high] = [Math.min(...inView), Math.max(...inView)];
  const room = [low - (high - low) / 4, high + (high - low) / 4];
  const extremes = tame([...others.flatMap((line) => line.values), ...(band ? [...band.low, ...band.high] : [])]);
  return withMargin([clamp(Math.min(low, ...extremes), room), clamp(Math.max(high, ...extremes), room)]);
}

function withMargin([low, high]) {
  const margin = 0.06 * (high - low) || 0.1 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

// One trace of several separate shapes, each a list of [place, value].
function shapesTrace(shapes, range, style) {
  const points = shapes.flatMap((shape) => [...shape, [null, null]]);
  const y = points.map(([, value]) => (value === null ? null : clamp(value, range)));
  return { x: points.map(([place]) => place), y, mode: "lines", ...style };
}

const box = ([left, right], [bottom, top]) => [[left, bottom], [right, bottom], [right, top], [left, top]];
const filled = (name, tint) => ({ name, fill: "toself", fillcolor: tint, line: { width: 0 } });

function lineTrace({ name, values, tone, dots, dash }, timeline, range) {
  const runs = timeline.runs((row) => Number.isFinite(values[row]));
  const shapes = runs.map((rows) => rows.map((row) => [timeline.places[row], values[row]]));
  const color = colour(tone);
  if (dots) return shapesTrace(shapes, range, { name, mode: "markers", marker: { color, size: 4.5 } });
  // A point that has no neighbour would not show as a line, so it becomes a short dash.
  const asDash = ([[place, value]]) => [[place - 0.3, value], [place + 0.3, value]];
  const visible = shapes.map((shape) => (shape[1] ? shape : asDash(shape)));
  return shapesTrace(visible, range, { name, line: { color, width: 1.6, dash, simplify: false } });
}

function bandTrace({ band: { low, high }, turn }, timeline, range) {
  const runs = timeline.runs((row) => Number.isFinite(low[row]));
  const edge = (rows, values) => rows.map((row) => [timeline.places[row], values[row]]);
  const outline = (rows) => [...edge(rows, low), ...edge(rows, high).reverse()];
  // An angle's band is a box for each row, in two parts where it passes the end of the turn.
  const boxes = (row) => {
    const arcs = low[row] <= high[row] ? [[low[row], high[row]]] : [[low[row], turn[1]], [turn[0], high[row]]];
    return arcs.map((arc) => box([timeline.places[row] - 0.5, timeline.places[row] + 0.5], arc));
  };
  const shapes = turn ? runs.flat().flatMap(boxes) : runs.map(outline);
  return shapesTrace(shapes, range, filled("band", `${colour("blue")}30`));
}

function backgroundTraces(timeline, range) {
  const { places, alarms } = timeline;
  const inAlarm = timeline.runs((row) => alarms[row]).map((rows) => [places[rows[0]] - 0.5, places[rows.at(-1)] + 0.5]);
  const shade = (spans, style) => shapesTrace(spans.map((span) => box(span, range)), range, style);
  return [
    shade(inAlarm, filled("alarm", `${colour("red")}22`)),
    shade(timeline.pauses(), filled("pause", `${colour("grey")}22`)),
  ];
}

// A triangle at the edge for each value of the first line that lies off the chart.
function wildTrace({ values, tone }, timeline, range) {
  const rows = [...values.keys()].filter((row) => values[row] !== null && values[row] !== clamp(values[row], range));
  const symbol = rows.map((row) => (values[row] > range[1] ? "triangle-up" : "triangle-down"));
  return {
    name: "off the chart",
    x: rows.map((row) => timeline.places[row]),
    y: rows.map((row) => clamp(values[row], range)),
    mode: "markers",
    marker: { color: colour(tone), size: 10, symbol },
    cliponaxis: false,
  };
}

function verticalAxis({ turn, classes }, range) {
  const axis = { range, nticks: 6, exponentformat: "SI", gridcolor: colour("rule"), zerolinecolor: colour("rule") };
  if (turn) return { ...axis, tick0: turn[0], dtick: (turn[1] - turn[0]) / 4 };
  if (!classes) return axis;
  const named = [...classes.keys()].filter((at) => at % Math.ceil(classes.length / MOST_CLASS_TICKS) === 0);
  const short = (name) => (name.length > 8 ? `${name.slice(0, 3)}…${name.slice(-4)}` : name);
  return { ...axis, tickvals: named, ticktext: named.map((at) => escaped(short(classes[at]))) };
}

export function plot(node, chart, timeline) {
  const [width, height] = [node.parentElement.clientWidth, node.parentElement.clientHeight];
  const range = valueRange(chart);
  const traces = [
    ...backgroundTraces(timeline, range),
    ...(chart.band ? [bandTrace(chart, timeline, range)] : []),
    ...chart.lines.map((line) => lineTrace(line, timeline, range)).reverse(),
    wildTrace(chart.lines[0], timeline, range),
  ];
  const layout = {
    width,
    height,
    margin: MARGIN,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 11, color: colour("soft") },
    showlegend: false,
    xaxis: {
      ...timeline.ticks(Math.max(Math.floor((width - MARGIN.l - MARGIN.r) / TICK_WIDTH), 2)),
      range: timeline.range,
      tickangle: 0,
      ticks: "outside",
      ticklen: 3,
      tickcolor: colour("grey"),
      showline: true,
      linecolor: colour("grey"),
      showgrid: false,
      zeroline: false,
    },
    yaxis: verticalAxis(chart, range),
  };
  // Plotly's own hover is lost at every redraw and has no keyboard, so charts.js reads values off.
  Plotly.react(node, traces, layout, { staticPlot: true });
}
