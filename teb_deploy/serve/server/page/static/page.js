// The live page: ask the server for what the address names, show it, wait, and ask again.

import { address, settle } from "./address.js";
import { ask, onToken, showConnection } from "./connection.js";
import { $ } from "./dom.js";
import { showArmed, showEpisodes, showModels, showStreams } from "./lists.js";
import { revealStream, showStream } from "./stream.js";
import { STATES } from "./words.js";

const SHORTEST_WAIT_MS = 500;
const LONGEST_WAIT_MS = 3000;
const WAIT_PER_ANSWER = 10; // A slow answer means a busy server, whose streams come before its page.

let wake = () => {};
let opensFirstMatch = false;
let wantsChartsInView = false;
let lastShown = { address: null, live: null };

const query = () => String(new URLSearchParams([...address(), ["find", $("#find").value], ["find_alarm", $("#find-alarm").value]]));

function title({ state, live }) {
  if (!live) return `${state} · teb-deploy`;
  const counts = live.models.flatMap((model) => Object.entries(model.states));
  const inAlarm = counts.reduce((sum, [each, streams]) => sum + (STATES[each].meaning ? streams : 0), 0);
  return `${inAlarm ? `(${inAlarm}) ` : ""}${live.chosen ? `${live.chosen.id} · ` : ""}teb-deploy`;
}

function show(live) {
  if (live.model) settle({ model: live.model.name });
  if (live.chosen) settle({ stream: live.chosen.id });
  for (const showPart of [showModels, showStreams, showEpisodes, showArmed, showStream]) showPart(live);
  lastShown = { address: location.hash, live };
  if (wantsChartsInView) revealStream();
  wantsChartsInView = false;
  if (opensFirstMatch) $("#streams a")?.click();
  opensFirstMatch = false;
}

// Without an answer, what was last known stays in view, and must not read as if it still held.
function showAsUnknown({ address: shownAddress, live }) {
  if (!live) return;
  showEpisodes({ ...live, isOffline: true });
  if (location.hash === shownAddress) showStream({ ...live, isOffline: true });
  else $("#detail").hidden = $("#absent").hidden = true;
}

// Gives the milliseconds to wait. A locked page waits for its token instead.
async function refresh() {
  const [asked, start] = [query(), performance.now()];
  const answer = await ask(asked);
  if (query() !== asked) return 0; // The answer is about an earlier choice.
  const wait = Math.min(Math.max(WAIT_PER_ANSWER * (performance.now() - start), SHORTEST_WAIT_MS), LONGEST_WAIT_MS);
  showConnection(answer);
  document.title = title(answer);
  try {
    if (answer.live) show(answer.live);
    else showAsUnknown(lastShown);
  } catch (error) {
    reportError(error);
    showConnection({ state: "no connection", cause: "Its answer could not be shown; reload the page." });
  }
  return answer.state === "locked" ? null : wait;
}

// The first match is opened only once the server has answered for all that was typed.
$("#find").onkeydown = (event) => {
  opensFirstMatch = event.key === "Enter";
  if (opensFirstMatch) wake();
};
$("#find").oninput = $("#find-alarm").oninput = onhashchange = () => wake();
// The charts are brought into view once they are there, since that changes the page's height.
$("#streams").onclick = $("aside").onclick = (event) => {
  if (!event.target.closest("a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  wantsChartsInView = true;
  wake();
};
onToken(() => wake());

for (;;) {
  const wait = await refresh();
  await new Promise((resume) => {
    wake = resume;
    if (wait !== null) setTimeout(resume, wait);
  });
}
