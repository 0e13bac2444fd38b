// Posts forms and buttons as JSON. What they send, and what follows, is in their data attributes.
import { clear, forgetAll, inputsOf, isChanged, nameOf, typed } from "./drafts.js";
import { $, aim, ask, go, keepKey, refresh, say, toast } from "./page.js";

const MAX_ATTACHED_BYTES = 4 << 20;
const READERS = {
  text: (value) => value.trim(),
  password: (value) => value,
  textarea: (value) => value,
  number: Number,
  days: (value) => Math.round(value * 86_400_000),
  list: (value) => value.split(/[,，]/).map((one) => one.trim()).filter(Boolean),
  // Checked, and then sent as it was typed, so that a long number keeps its digits.
  json: (value) => (JSON.parse(value), value),
  "json-number": (value) => (/^-?(0|[1-9]\d*)(\.\d+)?$/.test(value) ? value : String(Number(value))),
  "json-string": JSON.stringify,
};

// A form with data-edits sends only what was changed, so that it undoes nobody else's edit.
async function fieldsOf(form) {
  const fields = JSON.parse(form.dataset.fields ?? "{}");
  for (const input of inputsOf(form)) {
    const { name, type, value } = input;
    const wanted = type === "hidden" || ("edits" in form.dataset ? isChanged(input) : value !== "");
    if (!wanted) continue;
    if (type === "file") fields[name] = await Promise.all([...input.files].map((file) => attachment(name, file)));
    else if (type !== "checkbox") fields[name] = read(input);
    else if (!input.hasAttribute("value")) fields[name] = input.checked;
    else if (input.checked) (fields[name] ??= []).push(value);
  }
  return form.dataset.with ? { ...(await fieldsOf($(form.dataset.with))), ...fields } : fields;
}

function read({ name, type, value, dataset }) {
  try {
    return (READERS[dataset.as ?? type] ?? READERS.text)(value);
  } catch {
    throw { ok: false, field: name, message: say("notJson") };
  }
}

function attachment(field, file) {
  return new Promise((resolve, reject) => {
    const refuse = (why) => reject({ ok: false, field, message: say(why, { name: file.name }) });
    if (file.size > MAX_ATTACHED_BYTES) return refuse("tooLarge");
    const reader = new FileReader();
    reader.onerror = () => refuse("unreadable");
    reader.onload = () => {
      const data = reader.result.split(";base64,")[1] ?? "";
      resolve({ name: file.name, payload: { encoding: "base64", data, uncompressedBytes: file.size } });
    };
    reader.readAsDataURL(file);
  });
}

// An element's requests have one id until one succeeds, so the hub does the same request only once.
export async function post(element, fields) {
  const slot = `meshgate request ${element.dataset.post ?? nameOf(element)}`;
  const requestId = sessionStorage.getItem(slot) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(slot, requestId);
  try {
    const response = await ask(element.dataset.url ?? "act", { method: "POST", body: JSON.stringify({ ...fields, requestId }) });
    const answer = await response.json();
    if (answer.ok) sessionStorage.removeItem(slot);
    if ("key" in answer) keepKey(answer.key);
    if (answer.key === "") forgetAll(); // signed out
    return answer.error ? { ok: false, message: answer.error.message } : answer;
  } catch {
    return { ok: false, message: say("unreachable") };
  }
}

// Runs one piece of work at a time for an element, which is left as it is meanwhile.
async function busy(element, work) {
  if (element.ariaBusy) return null;
  element.ariaBusy = "true";
  element.dataset.keep = "";
  try {
    return await work();
  } finally {
    element.ariaBusy = null;
  }
}

function send(form) {
  forgive(form);
  return fieldsOf(form).then((fields) => post(form, fields), (refusal) => refusal);
}

export async function submit(form) {
  if (form.dataset.preview) return preview(form);
  const sent = typed(form);
  const answer = await busy(form, () => send(form));
  if (!answer) return;
  if (!answer.ok) return blame(form, answer);
  clear(form, sent);
  if (form.dataset.with) clear($(form.dataset.with));
  if (form.popover) form.hidePopover();
  if (!answer.html) return proceed(form, answer);
  $(form.dataset.into).insertAdjacentHTML("afterbegin", answer.html);
  $(form.dataset.into).querySelector("button").focus();
  await refresh();
}

// A form that changes nothing, and shows what the next step would do. Only an answer to what it now says is shown.
async function preview(form) {
  const asked = JSON.stringify(typed(form));
  Object.assign(form, { ariaBusy: "true", asked }).dataset.keep = "";
  const answer = await send(form);
  if (form.asked === asked) form.ariaBusy = null;
  if (JSON.stringify(typed(form)) !== asked || !form.isConnected) return;
  if (!answer.ok) return blame(form, answer);
  $(form.dataset.preview).innerHTML = answer.html;
  $(form.dataset.preview).querySelector("input:not([type=hidden]), button")?.focus();
}

export async function press(button) {
  const fields = JSON.parse(button.dataset.post); // as it is now: the page may change behind the question
  if (button.dataset.ask && !(await confirmed(button))) return;
  const answer = await busy(button, () => postUntilDone(button, fields));
  if (!answer) return;
  delete button.dataset.keep;
  if (answer.ok) button.closest(".outlet")?.replaceChildren();
  if (answer.ok) return proceed(button, answer);
  toast(answer.message, true);
  await refresh();
}

// A prune answers in rounds, each with the counts so far and the place to resume from.
async function postUntilDone(button, fields) {
  let answer = await post(button, fields);
  while (answer.resume) {
    toast(answer.message);
    answer = await post(button, { ...fields, resume: answer.resume, earlier: answer.counts });
  }
  return answer;
}

function proceed(element, answer) {
  aim(null);
  if (answer.message) toast(answer.message, answer.warning);
  const next = element.dataset.then;
  return next ? go(next.replace("{id}", encodeURIComponent(answer.id)), element) : refresh();
}

function confirmed(button) {
  const dialog = $("confirm");
  $("question").textContent = button.dataset.ask;
  dialog.querySelector(".danger").textContent = button.textContent;
  dialog.showModal();
  // Not on `close`: that event comes late, and could answer the next question. Escape gives no answer.
  return new Promise((resolve) => (dialog.onsubmit = ({ submitter }) => resolve(submitter.value === "yes")));
}

// An agent rejects an argument only after the console's form was sent, so that refusal comes with the result.
export function blameArgument() {
  const [form, { task, refusal } = {}] = [$("console"), $("result")?.dataset];
  if (!refusal || form.blamedFor === task) return;
  Object.assign(form, { blamedFor: task }).dataset.keep = "";
  blame(form, JSON.parse(refusal));
}

// Puts a refusal beside its field, under the field's label. `reason` is the message without the API's name for it.
function blame(form, { field = "", message, reason = message }) {
  forgive(form);
  const named = (name) => inputsOf(form).find((one) => one.name === name && one.type !== "hidden");
  const path = field.split(/[.[]/);
  const input = named(field) ?? named(path[0]) ?? named(path.at(-1));
  const label = input?.closest(".field").querySelector("span")?.textContent ?? input?.ariaLabel;
  const textContent = input ? say("refusal", { label, reason }) : reason;
  const note = Object.assign(document.createElement("p"), { className: "notice refusal", role: "alert", textContent });
  (input?.closest(".pair, .inline") ?? input?.closest(".field") ?? form.lastElementChild).after(note);
  input?.closest("details")?.setAttribute("open", "");
  input?.setAttribute("aria-invalid", "true");
  input?.focus();
  if (!form.isConnected) toast(message, true);
}

function forgive(form) {
  form.querySelector(".refusal")?.remove();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}
