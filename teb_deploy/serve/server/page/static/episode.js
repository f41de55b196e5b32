// The card above an episode's charts: what the alarm was, how it ended, and which rows are kept.

import { linkTo } from "./address.js";
import { $, write } from "./dom.js";
import { ENDINGS, STATES, columnsText, count, endOf, startOf } from "./words.js";

function outcomeText({ ended }, isOffline) {
  if (ended) return ENDINGS[ended].sentence;
  return isOffline ? "Whether it has ended is unknown." : "It is still in force.";
}

function rowsText({ timeline: { steps }, episode }) {
  if (!steps.length) return "None of its rows are kept.";
  const afterGap = steps.findIndex((step, row) => row && step > steps[row - 1] + 1);
  const leftOut = afterGap < 0 ? "" : ` Steps ${count(steps[afterGap - 1] + 1)} to ${count(steps[afterGap] - 1)} are left out.`;
  const cursor = steps.includes(episode.start_step) ? " The line marks the row that raised it." : "";
  return `The charts show the rows around it: steps ${count(steps[0])} to ${count(steps.at(-1))}.${leftOut}${cursor}`;
}

export function showEpisode({ excerpt, chosen, model, isOffline }) {
  $("#episode").hidden = !excerpt;
  if (!excerpt) return;
  const { episode } = excerpt;
  const until = episode.ended ? `\nto ${endOf(episode)}` : "";
  $("#episode").dataset.state = episode.ended ?? episode.alarm;
  write($("#episode h3"), `Episode: ${STATES[episode.alarm].label}`);
  write($("#episode .period"), `From ${startOf(episode)}${until}`);
  write($("#outcome"), outcomeText(episode, isOffline) + columnsText(episode.columns));
  write($("#kept-rows"), rowsText(excerpt));
  $("#permalink").href = location.hash;
  $("#present").href = linkTo({ model: model.name, stream: excerpt.id });
  $("#present").hidden = !chosen;
}
