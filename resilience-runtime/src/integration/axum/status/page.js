"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 20000;
const [updated, stale, json] = ["updated", "stale", "json"].map((id) => document.getElementById(id));

// Only the browser knows the prefix, which a proxy may have changed.
json.href = location.origin + location.pathname.replace(/\/?$/, "/json");
json.hidden = false;

// Changes only what differs, so that open rows, the focus and a selection stay.
function patch(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName || shown.dataset?.policy !== fresh.dataset?.policy) {
    return shown.replaceWith(fresh);
  }
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((node, index) => (before[index] ? patch(before[index], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  // An error page or a login form is not news of the policies.
  if (!response.ok || !fresh.querySelector("#stale + main")) throw new Error("not the status page");
  const open = new Set([...document.querySelectorAll("details[open]")].map((row) => row.dataset.policy));
  patch(document.querySelector("main"), fresh.querySelector("main"));
  for (const row of document.querySelectorAll("details")) row.open ||= open.has(row.dataset.policy);
  document.title = fresh.title;
}

function show(answered) {
  stale.hidden = answered;
  if (answered) updated.textContent = `Updated ${new Date().toLocaleTimeString()}`;
  else document.title = "(no answer) Resilience status";
}

async function keepFresh() {
  await refresh().then(() => show(true), () => show(false));
  setTimeout(keepFresh, PAUSE_MS);
}

show(true);
setTimeout(keepFresh, PAUSE_MS);
