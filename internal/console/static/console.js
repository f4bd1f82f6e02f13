// Every page works without this script. It adds local times, live updates and keys.
// It never builds markup from text: it only moves in nodes that the server rendered.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// Times

const formats = {
  when: { dateStyle: "medium", timeStyle: "short" },
  clock: { timeStyle: "medium", hourCycle: "h23" },
  hour: { timeStyle: "short", hourCycle: "h23" },
};

function span(seconds) {
  const s = Math.floor(seconds), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (s < 60) return `${s} s`;
  if (m < 60) return `${m} min`;
  if (h < 10 && m % 60) return `${h} h ${m % 60} min`;
  return h < 48 ? `${h} h` : `${Math.floor(h / 24)} days`;
}

function showTime(time) {
  const at = new Date(time.dateTime), ahead = (at - Date.now()) / 1000;
  let text;
  if (time.dataset.as === "ago") {
    text = ahead > -10 ? "just now" : `${span(-ahead)} ago`;
  } else if (time.dataset.as === "left") {
    text = ahead < 1 ? "no time left" : `${span(ahead)} left`;
    time.classList.toggle("soon", ahead < 600);
  } else {
    text = at.toLocaleString(undefined, formats[time.dataset.as]);
  }
  if (time.textContent !== text) time.textContent = text;
  time.title ||= at.toLocaleString();
}

const showTimes = (selector = "time") => all(selector).forEach(showTime);

// Live regions

// What the server last sent for each region, less the wording of times.
const rendered = new Map();
const gist = (region) => region.outerHTML.replace(/(<time [^>]*>)[^<]*/g, "$1");

// XMLHttpRequest parses a page without handing text to a DOM sink, which the content security policy forbids.
function load(address) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: 60000 });
    request.open("GET", address);
    request.setRequestHeader("Writ-Refresh", "1");
    request.onerror = request.ontimeout = reject;
    request.onload = () => {
      if (new URL(request.responseURL).pathname === "/signin") signedOut();
      else if (request.status === 200) return resolve(request.response);
      reject(request.status);
    };
    request.send();
  });
}

function inUse(region) {
  const typing = all("textarea", region).some((field) => field === document.activeElement || field.value !== field.defaultValue);
  const selection = getSelection();
  return typing || region.querySelector("dialog[open]") || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

function update(region, fresh) {
  if (region.dataset.version !== fresh.dataset.version) {
    // What is to be approved never changes under the approver's finger.
    byId("stale").hidden = false;
    byId("stale").scrollIntoView({ block: "nearest" });
    region.inert = true;
  } else if (gist(fresh) !== rendered.get(region.id)) {
    if (inUse(region)) {
      behind = true;
      return;
    }
    rendered.set(region.id, gist(fresh));
    const open = all("details[id][open]", region).map((details) => details.id);
    const focused = region.contains(document.activeElement) && document.activeElement.closest("[id]").id;
    region.replaceWith(fresh);
    open.forEach((id) => byId(id)?.setAttribute("open", ""));
    if (focused) (byId(focused)?.querySelector(":scope > summary") ?? byId(focused))?.focus({ preventScroll: true });
    showTimes();
  }
}

const title = document.title;
let behind = false, refreshing = false, leaving = false, stream;

async function pull(kind, address) {
  const page = await load(address);
  for (const region of all(`[data-live=${kind}]`)) update(region, page.getElementById(region.id));
}

// If a page is no longer this person's to see, the server's own says so.
function leaveIfGone(status) {
  if (status !== 403 && status !== 404) throw status;
  location.replace(location.pathname + location.search);
}

async function refresh() {
  if ((behind = refreshing) || leaving) return;
  refreshing = true;
  const started = performance.now();
  try {
    // The frame's regions come from an empty page. A page is only loaded again for regions of its own.
    const own = !document.hidden && document.querySelector("[data-live=page]");
    await pull("frame", "/frame");
    if (own) await pull("page", own.dataset.source ?? location.href).catch(leaveIfGone);
    const waiting = byId("waiting").textContent;
    document.title = waiting ? `(${waiting}) ${title}` : title;
    byId("offline").hidden = true;
  } catch {
    behind = true;
    byId("offline").hidden = leaving;
  }
  // A page that is slow to make is asked for less often.
  setTimeout(() => (refreshing = false), 3 * Math.min(performance.now() - started, 5000));
}

// A browser has few connections to a host, so only a tab that shows keeps a stream.
function follow() {
  stream?.close();
  if (document.hidden || leaving) return;
  stream = new EventSource("/live");
  stream.onmessage = refresh;
  stream.onerror = () => (behind = true);
}

function signedOut() {
  leaving = true;
  stream?.close();
  byId("signed-out").hidden = false;
}

function keepCurrent() {
  let seconds = 0;
  setInterval(() => {
    seconds++;
    // Plain calls are not announced, so a page that shows them asks now and then.
    const period = document.hidden ? 30 : document.querySelector("[data-poll]") ? 3 : Infinity;
    if (behind || seconds % period === 0) refresh();
    if (seconds % 5 === 0 && stream?.readyState === EventSource.CLOSED) follow();
  }, 1000);
  document.addEventListener("visibilitychange", follow);
  addEventListener("pagehide", () => stream?.close());
  follow();

  for (const region of all("[data-later]")) {
    load(region.dataset.later).then(
      (page) => region.replaceWith(page.getElementById(region.id)),
      () => (region.querySelector("a").textContent = "That could not be loaded. Try again."),
    );
  }
}

// Keys: j and k move through a list, and / goes to its filter. No key decides anything.

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const rows = all("a.row, summary.row"), at = rows.indexOf(document.activeElement);
  const to = { j: rows[at + 1], k: rows[at - 1], "/": document.querySelector(".filters input") }[event.key];
  if (to) {
    event.preventDefault();
    to.focus();
  }
}

// For browsers that do not know a button's command yet.
function onClick({ target }) {
  const button = target.closest("[commandfor]");
  if (!button || "commandForElement" in button) return;
  byId(button.getAttribute("commandfor"))[button.getAttribute("command") === "close" ? "close" : "showModal"]();
}

// A second tap must not send a form twice.
function onSubmit(event) {
  if (event.target.method !== "post") return;
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
  setTimeout(() => (event.target.ariaBusy = null), 10000);
}

all("[data-live]").forEach((region) => rendered.set(region.id, gist(region)));
showTimes();
setInterval(showTimes, 1000, "time[data-as=ago], time[data-as=left]");
addEventListener("keydown", onKey);
addEventListener("click", onClick);
addEventListener("submit", onSubmit);
if (byId("waiting")) keepCurrent();
