// The address names what is shown, and the page keeps no other choice: #model=…&stream=…&lead=…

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
  return changed(choices, choices.model === address().get("model") ? address() : new URLSearchParams());
}

export function go(changes) {
  location.hash = changed(changes);
}

// Writes down what the server chose where the address left it open, with no entry in the history.
export function settle(changes) {
  if (changed(changes) !== `#${address()}`) history.replaceState(null, "", changed(changes));
}
