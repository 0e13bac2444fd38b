// Starts the panel, and hands each click and key to the code for it.
import { clear, save } from "./drafts.js";
import { blameArgument, post, press, submit } from "./forms.js";
import { $, aim, ask, checkForUpdate, go, keepKey, lastAt, refresh, say, toast } from "./page.js";

const CLICKS = {
  "[data-post]": press,
  "[data-fill]": fill,
  "[data-copy]": copy,
  "[data-language]": speak,
  "#recheck": () => checkForUpdate("?refresh"),
  "a[download]": download,
  "a.back": (link) => go(lastAt(link.href)),
  "a[data-discard]": (link) => (clear(link.closest("form")), go(link.href)),
  "a[href]:not([download], [href^='#'])": (link) => go(link.href, link),
};

function fill(button) {
  const form = button.closest("#quick") ? $("quick-send") : $("send");
  for (const [name, value] of Object.entries({ replyTo: "", ...JSON.parse(button.dataset.fill) })) {
    form.elements[name].value = value;
  }
  save(form);
  form.elements.text.focus();
}

function speak(button) {
  document.cookie = `meshgate_language=${button.dataset.language}; max-age=31536000; samesite=lax`;
  location.reload();
}

// A search form's fields become the URL.
function search(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
  go(`${form.getAttribute("action")}?${query}`, form);
}

// Tells the hub that the operator's new messages are on the screen.
function markRead() {
  const mark = [...document.querySelectorAll("[data-read]")].find((one) => one.checkVisibility());
  if (mark && !document.hidden) post(mark, JSON.parse(mark.dataset.read));
}

async function copy(button) {
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    toast(say("copied"));
  } catch {
    toast(say("uncopied"), true);
  }
}

async function download(link) {
  toast(say("downloading", { name: link.download }));
  const file = await ask(link.href).then((response) => response.ok && response.blob()).catch(() => null);
  if (!file) return toast(say("undownloaded", { name: link.download }), true);
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

addEventListener("click", (event) => {
  aim(null);
  // The second half of a double click may land on another button, which the first has just put there.
  if (event.detail > 1 && event.target.closest("button, a:not(.pager a)")) return event.preventDefault();
  const [selector, handle] = Object.entries(CLICKS).find(([one]) => event.target.closest(one)) ?? [];
  const opensElsewhere = handle !== download && (event.ctrlKey || event.metaKey || event.shiftKey);
  if (!handle || opensElsewhere) return;
  event.preventDefault();
  handle(event.target.closest(selector));
});

addEventListener("submit", (event) => {
  if (event.target.closest("dialog")) return;
  event.preventDefault();
  (event.target.role === "search" ? search : submit)(event.target);
});

addEventListener("input", ({ target, target: { form } }) => {
  if (form.role === "search") return target.options && search(form);
  save(form);
  if (form.dataset.preview) $(form.dataset.preview).replaceChildren(); // it no longer tells of what is typed
});

addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target.matches("textarea")) target.form.requestSubmit();
});

addEventListener("pointermove", ({ target }) => aim(target));
addEventListener("shown", markRead);
addEventListener("shown", blameArgument);
addEventListener("toggle", markRead, true);
addEventListener("popstate", refresh);
addEventListener("visibilitychange", () => document.hidden || $("main").dataset.pace === "never" || refresh());

if (location.hash.startsWith("#key=")) {
  keepKey(location.hash.slice(5));
  history.replaceState(null, "", location.pathname);
}
if ($("main").dataset.pace !== "never") refresh();
