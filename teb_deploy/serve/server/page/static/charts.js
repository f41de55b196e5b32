// The chosen stream's charts, with one cursor for all of them.

import { $, showEach, write } from "./dom.js";
import { MARGIN, plot } from "./plot.js";
import { Timeline } from "./timeline.js";
import { SCORES, SOURCE_SCORES, amount, count, leadText, nats } from "./words.js";

const SLIGHT = 0.02; // Nats. An axis reaches this far, so that next to nothing does not look large.
const SOURCE_TONES = ["blue", "amber", "green", "violet", "ink", "grey"];

// `pointed` is a step's number, so the cursor stays with its row while the charts move on.
// Without one, the cursor of an episode's charts is on the step that `raised` it.
const view = { model: null, id: null, timeline: null, charts: [], pointed: null, raised: null, drawn: "" };

function forecastText({ choices, timeline, is_cut_short }, model) {
  const [lead, rows] = [Number(choices.lead.chosen), timeline.steps.length];
  const fromBefore = `its forecast from ${leadText(lead, model)} before`;
  if (!is_cut_short || lead === 1) return `Each row beside ${fromBefore}, and then the last forecast.`;
  if (rows <= lead) return `No forecast from ${leadText(lead, model)} before is kept for these rows. They stand beside the oldest that is kept, and then comes the last forecast.`;
  return `The first ${count(lead)} rows stand beside the oldest forecast that is kept, and each later one beside ${fromBefore}. Then comes the last forecast.`;
}

function targetChart(stream, model) {
  const { target } = stream;
  const { observed, prediction, baseline, low, high, turn } = target;
  const dots = Boolean(turn); // A line would cross the whole chart where an angle wraps.
  const asText = target.is_chance ? (value) => (value ? "yes" : "no") : amount;
  return {
    id: "target",
    title: target.name,
    sentence: forecastText(stream, model),
    lines: [
      { name: "observed", values: observed, tone: "ink", dots: dots || target.is_chance, asText },
      { name: "forecast", values: prediction, tone: "blue", dots },
      { name: "without the source", values: baseline, tone: "amber", dots, dash: "dot" },
    ],
    band: low && { name: model.band, low, high },
    fixed: target.is_chance ? [0, 1] : turn,
    turn,
  };
}

function sourceChart({ source }) {
  const { name, role, observed, turn, classes } = source;
  const asText = (value) => classes?.[value] ?? amount(value);
  return {
    id: "source",
    title: name,
    sentence: role === "given" ? "A given column, which both forecasts see." : "A source, which only the forecast sees.",
    lines: [{ name: "observed", values: observed, tone: "violet", dots: Boolean(turn || classes), asText }],
    fixed: classes ? [0, classes.length - 1] : turn,
    turn,
    classes,
  };
}

function scoreChart([name, values]) {
  const { title, sentence, tone } = SCORES[name];
  return { id: name, title, sentence, lines: [{ name, values, tone, asText: nats }], includes: [0, SLIGHT] };
}

// One chart for each score, with a line for each source.
function sourceScoreCharts({ by_source: sources, timeline }, { sources_told_apart: all }) {
  if (!sources.length) return [];
  const some = sources.length < all ? ` These are ${sources.length} of ${count(all)} sources: choose a source above to add it.` : "";
  return Object.entries(SOURCE_SCORES).map(([score, { title, sentence }]) => {
    const lines = sources.map((source, at) => ({ name: source.name, values: source[score], tone: SOURCE_TONES[at], asText: nats }));
    const slight = score === "total" ? SLIGHT * timeline.steps.length : SLIGHT;
    // A source's peaks are what these charts are for, so no value is left off as wild.
    const inView = [0, slight, ...lines.flatMap((line) => line.values).filter(Number.isFinite)];
    return { id: `${score}-by-source`, title, sentence: sentence + some, lines, fixed: [Math.min(...inView), Math.max(...inView)] };
  });
}

function fillCard(card, chart) {
  card.id = `chart-${chart.id}`;
  write($("h3", card), chart.title);
  write($("p", card), chart.sentence);
  $(".frame", card).ariaLabel = `${chart.title}. The arrow keys read off values.`;
  const entries = [...chart.lines, ...(chart.band ? [{ name: chart.band.name, tone: "band" }] : [])];
  showEach($(".legend", card), entries, "entry", ({ name }) => name, (entry, { name, tone, dots, dash }) => {
    $("i", entry).className = `${tone} ${dots ? "dots" : (dash ?? "")}`;
    write($("span", entry), name);
  });
}

function draw() {
  if (!view.timeline || !$("#charts").clientWidth) return;
  view.charts.forEach((chart, at) => plot($(".plot", $("#charts").children[at]), chart, view.timeline));
  readOff();
}

// The row under the cursor. Those of the horizon follow the last row.
const pointedRow = () => view.timeline.rowOf(view.pointed ?? view.raised);

function readOff() {
  const { timeline } = view;
  const row = pointedRow() ?? timeline.rows - 1;
  const ahead = row - timeline.rows + 1;
  const when = ahead > 0 ? `${leadText(ahead, view.model)} after the last row` : timeline.describe(row);
  const text = (values, asText = amount) => (Number.isFinite(values[row]) ? asText(values[row]) : "–");
  view.charts.forEach(({ lines, band }, at) => {
    const card = $("#charts").children[at];
    const texts = lines.map((line) => text(line.values, line.asText));
    if (band) texts.push(band.low[row] === null ? "–" : `${text(band.low)} to ${text(band.high)}`);
    card.querySelectorAll(".legend b").forEach((value, index) => write(value, texts[index]));
    write($(".when", card), when);
    const cursor = $(".cursor", card);
    cursor.hidden = pointedRow() === null;
    cursor.style.left = `calc(${MARGIN.l}px + ${timeline.shareOf(row)} * (100% - ${MARGIN.l + MARGIN.r}px))`;
  });
}

function pointAt(row) {
  view.pointed = row === null ? null : view.timeline.stepAt(row);
  readOff();
}

function followPointer(event) {
  const frame = event.target.closest(".frame");
  if (!frame) return pointAt(null);
  const { left, width } = frame.getBoundingClientRect();
  pointAt(view.timeline.nearestRow((event.clientX - left - MARGIN.l) / (width - MARGIN.l - MARGIN.r)));
}

function followKeys(event) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key === "Escape") pointAt(null);
  if (!by) return;
  event.preventDefault();
  const row = (pointedRow() ?? view.timeline.rows - 1) + by;
  if (row in view.timeline.places) pointAt(row);
}

export function showCharts(stream, model) {
  const content = JSON.stringify([model, stream]);
  $("#charts").hidden = $("#charts + p").hidden = !stream.timeline.steps.length;
  if (content === view.drawn || $("#charts").hidden) return;
  if (view.id !== stream.id) view.pointed = null;
  Object.assign(view, { model, id: stream.id, raised: stream.episode?.start_step ?? null, drawn: content, timeline: new Timeline(stream.timeline, model) });
  view.charts = [
    targetChart(stream, model),
    sourceChart(stream),
    ...sourceScoreCharts(stream, model),
    ...Object.entries(stream.scores).map(scoreChart),
  ];
  // Another model may have other scores, and a card that kept the focus would outlive its chart.
  if ($("#charts").children.length > view.charts.length) $("#charts").replaceChildren();
  showEach($("#charts"), view.charts, "chart", ({ id }) => id, fillCard);
  draw();
}

$("#charts").onpointermove = $("#charts").onpointerdown = followPointer;
// A finger leaves the screen after every tap, and what it pointed at must stay readable.
$("#charts").onpointerleave = (event) => event.pointerType === "mouse" && pointAt(null);
$("#charts").onkeydown = followKeys;
new ResizeObserver(draw).observe($("#charts"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
