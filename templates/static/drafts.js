// Drafts: what has been typed into a form and not sent. A form gets its draft back whenever it is shown again.
// Drafts last as long as the browser's tab. Tokens and files stay in memory, so a reload forgets those.

const STORED = `meshgate drafts ${new URL(".", location).pathname}`;

const drafts = new Map(JSON.parse(sessionStorage.getItem(STORED) ?? "[]"));

export const nameOf = (form) => form.dataset.key ?? form.getAttribute("id");
export const inputsOf = (form) => [...form.querySelectorAll("[name]")];

const isTicked = (input) => input.type === "checkbox";
const slotOf = (input) => (isTicked(input) ? `${input.name} ${input.value}` : input.name);

export function isChanged(input) {
  if (isTicked(input)) return input.checked !== input.defaultChecked;
  if (input.options) return input.selectedIndex !== Math.max([...input.options].findIndex((one) => one.defaultSelected), 0);
  return input.value !== input.defaultValue;
}

// What differs from the form as the hub gave it.
export function typed(form) {
  const read = (input) => (isTicked(input) ? input.checked : input.files ? [...input.files] : input.value);
  return inputsOf(form).filter(isChanged).map((input) => ({ slot: slotOf(input), type: input.type, value: read(input) }));
}

export function save(form) {
  drafts.set(nameOf(form), typed(form));
  form.dataset.keep = "";
  store();
}

export function restore() {
  for (const form of document.querySelectorAll("form:not([data-keep])")) {
    if (drafts.has(nameOf(form))) write(form, drafts.get(nameOf(form)));
  }
}

// Empties a form of what it has sent. What was typed meanwhile stays, and so does a field with data-sticky.
export function clear(form, sent = typed(form)) {
  const left = (drafts.get(nameOf(form)) ?? []).flatMap((entry) => {
    const gone = sent.find(({ slot }) => slot === entry.slot)?.value;
    if (form.elements[entry.slot]?.matches("[data-sticky]") || gone === undefined) return entry;
    if (entry.type === "file") return entry.value.every((file) => gone.includes(file)) ? [] : entry;
    if (entry.value === gone) return [];
    const grown = entry.type === "textarea" && entry.value.startsWith(gone);
    return grown ? { ...entry, value: entry.value.slice(gone.length) } : entry;
  });
  form.reset();
  delete form.dataset.keep;
  write(form, left);
  if (left.length) drafts.set(nameOf(form), left);
  else drafts.delete(nameOf(form));
  store();
}

export function forgetAll() {
  drafts.clear();
  store();
}

function write(form, entries) {
  for (const { slot, value } of entries) {
    const input = inputsOf(form).find((one) => slotOf(one) === slot);
    if (!input) continue;
    if (input.files) {
      const chosen = new DataTransfer();
      for (const file of value) chosen.items.add(file);
      input.files = chosen.files;
    } else input[isTicked(input) ? "checked" : "value"] = value;
    if (!input.matches("[data-sticky]")) form.dataset.keep = "";
  }
}

function store() {
  const lasting = ({ type }) => type !== "password" && type !== "file";
  try {
    sessionStorage.setItem(STORED, JSON.stringify([...drafts].map(([name, entries]) => [name, entries.filter(lasting)])));
  } catch {
    sessionStorage.removeItem(STORED); // over the browser's quota, and an older draft would mislead
  }
}
