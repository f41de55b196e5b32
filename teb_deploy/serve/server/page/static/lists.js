// The lists around the chosen stream: models, streams and alarms.

import { linkTo, linkToEpisode } from "./address.js";
import { $, showEach, write } from "./dom.js";
import { ENDINGS, STATES, count, endOf, listing, startOf } from "./words.js";

export function showModels({ models, model }) {
  showEach($("#models"), models, "model", ({ name }) => name, (link, { name, states }) => {
    link.href = linkTo({ model: name, stream: null });
    link.ariaCurrent = String(name === model?.name);
    write($("bdi", link), name);
    showEach($(".counts", link), Object.keys(states), "count", String, (pill, state) => {
      pill.dataset.state = state;
      write(pill, `${STATES[state].label}: ${count(states[state])}`);
    });
  });
}

// What a list leaves out, or why it is empty.
function remainder({ first, found }, search, whenEmpty) {
  if (found > first.length) return `And ${count(found - first.length)} more. Search to find them.`;
  if (found) return "";
  return search.value.trim() ? `Nothing matches “${search.value.trim()}”.` : whenEmpty;
}

export function showStreams({ listed, model, chosen }) {
  showEach($("#streams"), listed.first, "stream", ({ id }) => JSON.stringify([model.name, id]), (link, { id, state }) => {
    link.href = linkTo({ model: model.name, stream: id });
    link.ariaCurrent = String(id === chosen?.id);
    link.dataset.state = state;
    write($("bdi", link), id);
    write($("small", link), state === "healthy" ? "" : STATES[state].label);
  });
  write($("#streams + p"), remainder(listed, $("#find"), ""));
}

function periodText(episode, isOffline) {
  if (episode.ended) return `from ${startOf(episode)}\nto ${endOf(episode)}`;
  return isOffline ? `from ${startOf(episode)}\nits end is unknown` : `since ${startOf(episode)}`;
}

export function showEpisodes({ episodes, models, excerpt, isOffline }) {
  const keyOf = ({ model, stream, alarm, start_step, raised_at }) => JSON.stringify([model, stream, alarm, start_step, raised_at]);
  const fill = (link, episode) => {
    const { model, stream, alarm, columns, ended } = episode;
    link.href = linkToEpisode(episode);
    link.ariaCurrent = String(Boolean(excerpt) && keyOf(episode) === keyOf(excerpt.episode));
    link.dataset.state = ended ?? alarm;
    write($("b", link), STATES[alarm].label);
    write($("bdi", link), models.length > 1 ? `${model} / ${stream}` : stream);
    write($(".columns", link), listing(columns));
    write($(".period", link), periodText(episode, isOffline));
    write($(".ending", link), ended ? ENDINGS[ended].label : "");
  };
  write($("#in-force-title"), isOffline ? "Open at the last contact" : "In force");
  for (const [kind, some] of Object.entries(episodes)) {
    showEach($(`#${kind}`), some.first, "episode", keyOf, fill);
    write($(`#${kind} + p`), remainder(some, $("#find-alarm"), "None."));
  }
}

export function showArmed({ model }) {
  const labels = (isArmed) => Object.keys(model.armed).filter((alarm) => model.armed[alarm] === isArmed).map((alarm) => STATES[alarm].label);
  const sentence = (start, names) => (names.length ? `${start}: ${listing(names)}.` : "");
  const sentences = model && [
    sentence(`Armed for ${model.name}`, labels(true)),
    sentence("Not armed", labels(false)),
    sentence("Links watched one by one", model.armed_sources),
  ];
  write($("#armed"), (sentences ?? []).filter(Boolean).join(" "));
}
