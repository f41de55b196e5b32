// Changes to the page. Names come from users, so they only ever become text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

const fromTemplate = (id) => $(`#template-${id}`).content.firstElementChild.cloneNode(true);

// Writing the same text again would drop a selection, and make a screen reader repeat it.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Fills a <select>, and hides its label where there is nothing to choose from.
export function offer(select, values, chosen, describe = String) {
  const options = values.map((value) => new Option(describe(value), value));
  const contents = (some) => JSON.stringify([...some].map((option) => [option.value, option.textContent]));
  if (contents(options) !== contents(select.options)) select.replaceChildren(...options);
  if (select.dataset.chosen !== String(chosen) || document.activeElement !== select) select.value = chosen;
  select.dataset.chosen = chosen;
  select.parentElement.hidden = values.length < 2;
}

// Makes the children of `list` show `items`, each in a copy of the template that `fill` writes to.
// An item keeps its node, and the node with the focus is never moved or removed. So Enter or a
// click opens what it was aimed at, however the list changes meanwhile.
export function showEach(list, items, template, keyOf, fill) {
  const old = new Map([...list.children].map((node) => [node.dataset.key, node]));
  const nodes = items.map((item) => {
    const node = old.get(keyOf(item)) ?? fromTemplate(template);
    node.dataset.key = keyOf(item);
    node.classList.remove("stale");
    fill(node, item);
    return node;
  });
  const focused = [...list.children].find((node) => node.contains(document.activeElement));
  if (focused && !nodes.includes(focused)) {
    focused.classList.add("stale");
    nodes.push(focused);
  }
  if (nodes.length === list.children.length && nodes.every((node, at) => node === list.children[at])) return;
  if (!focused) return list.replaceChildren(...nodes);
  for (const node of [...list.children]) if (node !== focused) node.remove();
  focused.before(...nodes.slice(0, nodes.indexOf(focused)));
  focused.after(...nodes.slice(nodes.indexOf(focused) + 1));
}
