// Pages arrive whole from the server. This keeps them fresh, previews a change, and adds rows to the editor.

const PATIENCE_MS = 20_000;
const updates = document.getElementById("updates");
const offline = document.getElementById("offline");

/** The element with this id in the page at `url`, as the server has it now. */
async function fetchPart(url, id) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const part = page.getElementById(id);
  if (part) return part;
  // Signed out, or the experiment is gone: the page's own address will say which.
  if (response.redirected || (response.status === 404 && page.getElementById("main"))) location.reload();
  throw new Error(`${url} answered ${response.status}`);
}

/** Make `shown` like `fresh` by the least change, so that focus, scrolling and open details survive. */
function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  morphChildren(shown, fresh);
}

function morphChildren(shown, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const child of [...shown.children]) if (child.id && !ids.has(child.id)) child.remove();
  const old = [...shown.childNodes];
  const unnamed = Map.groupBy(old.filter((node) => !node.id), (node) => node.nodeName);
  const named = new Map(old.map((node) => [node.id, node]));
  const nodes = wanted.map((node) => {
    const match = node.id ? named.get(node.id) : unnamed.get(node.nodeName)?.shift();
    if (match && !match.dataset?.source) morph(match, node);
    return match ?? node;
  });
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  // Moving an element would drop its focus and scrolling, so the text between elements gives way.
  let next = shown.firstChild;
  for (const node of nodes) {
    if (node.nodeType === Node.ELEMENT_NODE && node.parentNode === shown) {
      while (next && next.nodeType !== Node.ELEMENT_NODE) next = next.nextSibling;
    }
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const followed = new WeakSet();

function isWatched(region) {
  const selection = getSelection();
  const copying = !selection.isCollapsed && region.contains(selection.anchorNode);
  return !document.hidden && !copying && updates.ariaPressed === "true";
}

async function follow(region) {
  const { source } = region.dataset;
  let rest = source ? 0 : 1000 * region.dataset.refresh;
  for (await sleep(rest); region.isConnected; await sleep(rest)) {
    if (rest && !isWatched(region)) {
      rest = 250;
      continue;
    }
    const began = performance.now();
    try {
      const fresh = await fetchPart(source ?? location.href, region.id);
      morphChildren(region, fresh);
      followAll();
      if (!source) offline.hidden = true;
      // A page that is costly to make is asked for less often, unless it is still filling in.
      const every = 1000 * fresh.dataset.refresh;
      rest = every < 1000 ? every : Math.max(every, Math.min(10 * (performance.now() - began), 10 * every));
    } catch {
      if (!source) offline.hidden = false;
      rest = 2000;
    }
  }
}

function followAll() {
  for (const region of document.querySelectorAll("[data-refresh]")) {
    updates.hidden = false;
    if (!followed.has(region)) follow(region);
    followed.add(region);
  }
}

let previews = 0;

async function preview(form) {
  const mine = ++previews;
  await sleep(150);
  if (mine !== previews) return;
  const options = [...form.querySelectorAll("[data-previews]")].map((field) => [field.name, field.value]);
  // If this fails, the server sees that the form is not the one previewed, and shows the preview itself.
  const fresh = await fetchPart(`${form.action}?${new URLSearchParams(options)}`, "preview").catch(() => null);
  if (fresh && mine === previews) document.getElementById("preview").replaceChildren(...fresh.childNodes);
}

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-previews]")) preview(target.form);
});

document.addEventListener("click", ({ target }) => {
  const section = target.closest("section");
  if (target.matches("[data-add]")) {
    const rows = section.querySelector(".entries");
    rows.append(section.querySelector("template").content.cloneNode(true));
    rows.lastElementChild.querySelector("input").focus();
  } else if (target.matches("[data-remove]")) {
    target.closest("li").remove();
    section.querySelector("[data-add]").focus();
  } else if (target === updates) {
    updates.ariaPressed = updates.ariaPressed !== "true";
  }
});

document.addEventListener("submit", (event) => {
  // A second click would send the change again, and show the second one's refusal.
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
  setTimeout(() => (event.target.ariaBusy = null), 5000);
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

const done = document.getElementById("done");
if (done) {
  const url = new URL(location);
  url.searchParams.delete("done");
  history.replaceState(null, "", url);
  if (done.querySelector(".good")) setTimeout(() => done.remove(), 8000);
}

followAll();
