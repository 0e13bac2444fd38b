// Asks the hub, with this browser's key, and keeps the page current.
import { restore } from "./drafts.js";
import { morph } from "./morph.js";

const HIDDEN_EVERY_MS = 30_000;
const PATIENCE_MS = 5000;
const KEY = `meshgate ${new URL(".", location).pathname}`;
// How long a page rests, given what its last answer took. A task or a conversation can be of any size.
const PACES = {
  steady: () => 2000,
  "by-cost": (took) => Math.max(2000, 20 * took),
  brisk: (took) => Math.max(250, 5 * took),
};

export const $ = (id) => document.getElementById(id);

let timer;
let latest = 0;
let shown;
let lastTook = 0;
let inPlace;
let aimed; // the row whose button the pointer rests on
let toastTimer;

export function keepKey(key) {
  localStorage.setItem(KEY, key);
}

export function ask(url, options = {}) {
  const headers = { "Panel-Key": localStorage.getItem(KEY) || "none", "Content-Type": "application/json" };
  return fetch(url, { headers, ...options });
}

// One of the sentences that the frame has for this script, in the page's language.
export function say(name, values = {}) {
  return JSON.parse($("words").textContent)[name].replace(/\{(\w+)\}/g, (_, key) => values[key]);
}

export function toast(text, bad = false) {
  $("toast").textContent = text;
  $("toast").className = bad ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").textContent = ""), bad ? 10_000 : 4000);
}

export function aim(target) {
  aimed = target?.closest("button, a")?.closest(":is(tr, li, article)[data-key]");
  if (aimed || $("held").hidden) return;
  $("held").hidden = true;
  refresh();
}

// A tab, a filter and the like change only what is below them, so the page keeps its scroll and focus.
export function go(url, from) {
  inPlace = from?.closest(".tabs, .filters, .rest, #console");
  if (new URL(url, location).href !== location.href) history.pushState(null, "", url);
  $("quick")?.hidePopover();
  return refresh();
}

// Where this tab last was on a page, with its filters.
export const lastAt = (url) => sessionStorage.getItem(`meshgate at ${new URL(url).pathname}`) ?? url;

export async function refresh() {
  clearTimeout(timer);
  const [mine, began] = [++latest, performance.now()];
  const silence = setTimeout(() => mine === latest && ($("offline").hidden = false), PATIENCE_MS);
  const [fresh, movedTo] = await load(location.pathname + location.search);
  clearTimeout(silence);
  if (mine !== latest) return;
  $("offline").hidden = Boolean(fresh);
  if (movedTo) history.replaceState(null, "", movedTo);
  if (fresh) show(fresh, location.pathname + location.search);
  const took = performance.now() - began;
  // One slow answer may only have waited for a hub to restart. It takes two to slow the page down.
  const rest = PACES[fresh ? $("main").dataset.pace : "steady"]?.(Math.min(took, lastTook));
  lastTook = took;
  if (rest) timer = setTimeout(refresh, Math.max(document.hidden ? HIDDEN_EVERY_MS : 0, rest));
}

export async function checkForUpdate(query = "") {
  const bar = $("update");
  bar.textContent = say("checking");
  const response = await ask(`update${query}`).catch(() => null);
  if (response?.ok) bar.innerHTML = await response.text();
  else bar.textContent = say("unchecked");
}

async function load(url) {
  try {
    const response = await ask(url, { signal: AbortSignal.timeout(6 * PATIENCE_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    return fresh.getElementById("main") ? [fresh, response.redirected && response.url] : []; // a proxy's error page has none
  } catch {
    return [];
  }
}

function show(fresh, url) {
  const around = [];
  for (let element = document.activeElement; element; element = element.parentElement) around.push(element);
  const moved = shown !== undefined && shown !== url;
  const leaves = moved && !inPlace;
  if (leaves) $("main").replaceChildren();
  [shown, inPlace] = [url, null];
  sessionStorage.setItem(`meshgate at ${location.pathname}`, url);
  document.title = fresh.title;
  const held = !moved && aimed?.matches(":hover") ? aimed.parentNode : null;
  morph(document.body, fresh.body, held);
  $("held").hidden = !held;
  if (moved) for (const form of document.querySelectorAll("form[role=search]")) form.reset();
  restore();
  if (leaves) scrollTo(0, 0);
  if (leaves) document.querySelector("[data-start]")?.scrollIntoView();
  refocus(leaves && !around[0].closest("#top nav") ? [$("main")] : around);
  if ($("update")?.textContent === "") checkForUpdate();
  dispatchEvent(new Event("shown"));
}

// `around` is the element that had the focus, and its ancestors. If it has gone, what took its place gets the focus.
function refocus(around) {
  const nearest = around.find((element) => element.isConnected);
  const heir = nearest === around[0] ? nearest : (nearest.querySelector("textarea") ?? nearest);
  if (heir !== around[0] && heir.tabIndex < 0) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}
