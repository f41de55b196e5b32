// The chosen stream: how it is, its last row, and the choice of what to chart.

import { address, go, settle } from "./address.js";
import { showCharts } from "./charts.js";
import { $, offer, showEach, write } from "./dom.js";
import { showFrames } from "./frames.js";
import { STATES, ago, amount, capitalised, count, counted, leadText, listing, moment, timeWriter } from "./words.js";

function warmUpText({ warm_up, longest_blank }) {
  if (!longest_blank) return `The model needs ${counted(warm_up, "complete row")} after a start, a pause or a missing value.`;
  return `The model needs ${counted(warm_up, "row")} of every column after a start, a pause, or a blank of more than about ${counted(longest_blank, "row")}.`;
}

// These hold nothing that ticks, since a screen reader says them aloud whenever they change.
function notices(stream, model) {
  const found = stream.episodes.map(({ alarm, start, start_step }) => {
    const columns = stream.alarms[alarm];
    const where = columns.length ? ` ${columns.length > 1 ? "Columns" : "Column"}: ${listing(columns)}.` : "";
    const text = alarm === "no_data" && stream.silent ? "The stream has gone silent." : STATES[alarm].meaning + where;
    return { state: alarm, title: `${capitalised(STATES[alarm].label)} since ${moment(start)}, step ${count(start_step)}.`, text };
  });
  if (!stream.scoring && !stream.silent) {
    found.push({ state: "unscored", title: "Not scored.", text: warmUpText(model) });
  }
  return found.length ? found : [{ state: "healthy", title: "No alarm.", text: "Rows are being scored." }];
}

function lastRowText({ timeline: { steps, times }, arrived }, now) {
  if (!steps.length) return "";
  const time = times.at(-1) === null ? "" : `${timeWriter(times)(times.at(-1))}, `;
  const arrival = arrived ? ` It came ${ago(now - arrived)}, at ${moment(new Date(1000 * arrived).toISOString())}.` : "";
  return `Last row: ${time}step ${count(steps.at(-1))}.${arrival}`;
}

function showValues({ last_row, alarms }) {
  const named = new Set(Object.values(alarms).flat());
  showEach($("#values"), last_row, "value", ({ role, name }) => `${role} ${name}`, (entry, { name, role, classes, observed: [value] }) => {
    entry.classList.toggle("named", named.has(name));
    write($("dt", entry), `${name} (${role})`);
    write($("dd", entry), Number.isFinite(value) ? (classes?.[value] ?? amount(value)) : "blank");
  });
}

function showChoices({ choices }, model) {
  for (const [key, { chosen, options }] of Object.entries(choices)) {
    offer($(`#${key}`), options, chosen, key === "lead" ? (lead) => `${leadText(Number(lead), model)} ahead` : String);
    $(`#${key}`).onchange = (event) => go({ [key]: event.target.value });
    settle({ [key]: options.length > 1 ? chosen : null });
  }
}

// A heading, a sentence and perhaps an example, in place of a stream that is not there.
function absence({ model, models }) {
  if (!model) return [`There is no model “${address().get("model")}”`, "Choose one at the top of the page."];
  if (address().has("stream")) {
    return [`There is no stream “${address().get("stream")}”`, "It has ended, expired or not begun. Any alarms that it had are among the cleared ones."];
  }
  if (Object.keys(models.find(({ name }) => name === model.name).states).length) return ["No stream is chosen", "Choose one from the list."];
  const row = JSON.stringify(Object.fromEntries(model.keys.map((key) => [key, null])));
  const url = new URL(models.length > 1 ? `streams/first?${new URLSearchParams({ model: model.name })}` : "streams/first", location);
  return ["No streams yet", "Send a row, or start the server with --replay.", `POST ${url}\n\n${row}`];
}

export function showStream(live) {
  const { chosen, model } = live;
  $("#detail").hidden = !chosen;
  $("#absent").hidden = Boolean(chosen);
  if (!chosen) {
    const texts = absence(live);
    return [...$("#absent").children].forEach((node, at) => write(node, texts[at] ?? ""));
  }
  write($("#name"), chosen.id);
  write($("#last-row"), lastRowText(chosen, live.now));
  showEach($("#status"), notices(chosen, model), "notice", ({ state }) => state, (notice, { state, title, text }) => {
    notice.dataset.state = state;
    write($("b", notice), title);
    write($("span", notice), text);
  });
  showValues(chosen);
  showChoices(chosen, model);
  showFrames(chosen.frames);
  showCharts(chosen, model);
}
