// The address names what is shown, and the page keeps no other choice: #model=…&stream=…&lead=…

// These name one of a stream's episodes, whose rows are then shown in place of the present ones.
const NO_EPISODE = { alarm: null, start_step: null, raised_at: null };

export const address = () => new URLSearchParams(location.hash.slice(1));

// An address with these changes. A value of null takes its key out.
function changed(changes, choices = address()) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) choices.delete(key);
    else choices.set(key, value);
  }
  return `#${choices}`;
}

// Within a model, the choice of target, source and lead carries over to another stream.
export function linkTo(choices) {
  return changed({ ...NO_EPISODE, ...choices }, choices.model === address().get("model") ? address() : new URLSearchParams());
}

export function linkToEpisode({ model, stream, alarm, start_step, raised_at, columns }) {
  // The server shows the named column in whichever of the two charts it belongs to.
  return linkTo({ model, stream, alarm, start_step, raised_at, target: columns[0] ?? null, source: columns[0] ?? null });
}

export function go(changes) {
  location.hash = changed(changes);
}

// Writes down what the server chose where the address left it open, with no entry in the history.
export function settle(changes) {
  if (changed(changes) !== `#${address()}`) history.replaceState(null, "", changed(changes));
}
