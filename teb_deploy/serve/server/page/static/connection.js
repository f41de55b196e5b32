// Asks the server, and says when it cannot be reached or wants a token.

import { $, write } from "./dom.js";

const TIMEOUT_MS = 8000;
const WRONG_TOKEN = "That token is wrong. Try again.";

let lastAnswer = null;

// Gives { state, live }, where the state is "live", "locked" or "no connection".
export async function ask(query) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  try {
    const response = await fetch(`live?${query}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 401) return { state: "locked", wasRefused: "Authorization" in headers };
    if (!response.ok) return { state: "no connection", cause: `The answer had the status ${response.status}.` };
    return { state: "live", live: await response.json() };
  } catch {
    return { state: "no connection" };
  }
}

export function showConnection({ state, wasRefused, cause = "" }) {
  const isOffline = state === "no connection";
  write($("#connection"), state);
  document.body.classList.toggle("offline", isOffline);
  $("#outage").hidden = !isOffline;
  if (isOffline) {
    const age = lastAnswer ? `What is shown is from ${lastAnswer.toLocaleString()}.` : "";
    return write($("#outage"), `No connection to the server. ${cause} ${age} Trying again.`);
  }
  const isLocked = state === "locked";
  $("#login").hidden = !isLocked;
  $("#board").hidden = $("#models").hidden = isLocked;
  if (wasRefused || !isLocked) write($("#refusal"), wasRefused ? WRONG_TOKEN : "");
  if (isLocked) $("#token").focus();
  else lastAnswer = new Date();
}

export function onToken(then) {
  $("#login").onsubmit = (event) => {
    event.preventDefault();
    const token = $("#token").value.trim();
    $("#login").reset();
    // No token has other characters than these, and a header could not carry them.
    if (!/^[!-~]+$/.test(token)) return write($("#refusal"), WRONG_TOKEN);
    write($("#refusal"), "");
    sessionStorage.token = token;
    then();
  };
}
