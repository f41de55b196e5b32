// The chosen stream: how it is, its last row, and the choice of what to chart.

import { address, go, settle } from "./address.js";
import { showCharts } from "./charts.js";
import { $, offer, showEach, write } from "./dom.js";
import { showEpisode } from "./episode.js";
import { showFrames } from "./frames.js";
import { Timeline } from "./timeline.js";
import { STATES, ago, amount, capitalised, columnsText, count, counted, leadText, moment, startOf } from "./words.js";

function warmUpText({ warm_up, longest_blank }) {
  if (!longest_blank) return `The model needs ${counted(warm_up, "complete row")} after a start, a pause or a missing value.`;
  return `The model needs ${counted(warm_up, "row")} of every column after a start, a pause, or a blank of more than about ${counted(longest_blank, "row")}.`;
}

// These hold nothing that ticks, since a screen reader says them aloud whenever they change.
function notices(stream, model) {
  const found = stream.episodes.map((episode) => {
    const { alarm, start_step } = episode;
    const text = alarm === "no_data" && stream.silent ? "The stream has gone silent." : STATES[alarm].meaning + columnsText(stream.alarms[alarm]);
    return { state: alarm, title: `${capitalised(STATES[alarm].label)} since ${startOf(episode)}, step ${count(start_step)}.`, text };
  });
  if (!stream.scoring && !stream.silent) {
    found.push({ state: "unscored", title: "Not scored.", text: warmUpText(model) });
  }
  return found.length ? found : [{ state: "healthy", title: "No alarm.", text: "Rows are being scored." }];
}

function unknownState({ state, episodes }) {
  const labels = episodes.length ? episodes.map(({ alarm }) => STATES[alarm].label) : [STATES[state].label];
  return [{ state: "unknown", title: "Its state is unknown.", text: `At the last contact: ${labels.join(", ")}.` }];
}

function lastRowText({ chosen: { timeline, arrived }, model, now, isOffline }) {
  if (!timeline.steps.length) return "";
  const at = arrived && `at ${moment(new Date(1000 * arrived).toISOString())}`;
  const arrival = arrived ? ` It came ${isOffline ? at : `${ago(now - arrived)}, ${at}`}.` : "";
  return `Last row: ${new Timeline(timeline, model).when(timeline.steps.length - 1)}.${arrival}`;
}

function shortageText({ is_cut_short, timeline }) {
  if (!is_cut_short) return "";
  return `Only the last ${counted(timeline.steps.length, "row")} can be drawn, since all of this model's streams share the memory for charts.`;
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
  if (address().has("alarm")) return ["This episode is not kept", "The server keeps only its latest episodes. The link may also be incomplete, or be for another server."];
  if (address().has("stream")) {
    return [`There is no stream “${address().get("stream")}”`, "It has ended, expired or not begun. Any alarms that it had are among the ended ones."];
  }
  if (Object.keys(models.find(({ name }) => name === model.name).states).length) return ["No stream is chosen", "Choose one from the list."];
  const row = JSON.stringify(Object.fromEntries(model.keys.map((key) => [key, null])));
  const url = new URL(models.length > 1 ? `streams/first?${new URLSearchParams({ model: model.name })}` : "streams/first", location);
  return ["No streams yet", "Send a row, or start the server with --replay.", `POST ${url}\n\n${row}`];
}

function showStatus({ chosen, excerpt, model, isOffline }) {
  const found = !chosen ? [] : isOffline ? unknownState(chosen) : notices(chosen, model);
  showEach($("#status"), found, "notice", ({ state }) => state, (notice, { state, title, text }) => {
    notice.dataset.state = state;
    write($("b", notice), excerpt ? `Now: ${title}` : title);
    write($("span", notice), text);
  });
}

// The stream's present rows, or those of the episode that the address names.
export function showStream(live) {
  const { chosen, excerpt, model } = live;
  const shown = address().has("alarm") ? excerpt : chosen;
  $("#detail").hidden = !shown;
  $("#absent").hidden = Boolean(shown);
  if (!shown) {
    const texts = absence(live);
    return [...$("#absent").children].forEach((node, at) => write(node, texts[at] ?? ""));
  }
  write($("#name"), shown.id);
  write($("#last-row"), chosen ? lastRowText(live) : "This stream is no longer on the server.");
  showStatus(live);
  showEpisode(live);
  $("#values").hidden = shown === excerpt;
  if (shown === chosen) showValues(chosen);
  showChoices(shown, model);
  write($("#shortage"), shortageText(shown));
  showFrames(shown.frames);
  showCharts(shown, model);
}

// A list may be far from the charts that it opens: above them or below on a phone, or scrolled.
export function revealStream() {
  const parts = $("#detail").hidden ? [$("#absent")] : [$("#name"), $("#chart-target")];
  for (const part of parts) part?.scrollIntoView({ block: "nearest" });
}
