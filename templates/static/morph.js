// Makes the page like a fresh copy of it, touching only what differs, so that focus and selection stay.
// An element with data-keep belongs to the browser: a form that is being filled in, for one.
// While the pointer is on a button in the list `held`, only that list's rows change, and none comes, goes or moves.

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.getAttribute?.("id") ?? ""}`;

export function morph(old, fresh, held) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && name !== "tabindex" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    morphChildren(old, fresh, held);
  }
}

function morphChildren(old, fresh, held) {
  const around = old !== held && old.contains(held);
  const spare = Map.groupBy(old.childNodes, kindOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(kindOf(child))?.shift();
    if (match && (!around || match.contains(held))) morph(match, child, held);
    return match ?? child;
  });
  if (old.contains(held)) return;
  for (const unused of [...spare.values()].flat()) unused.remove();
  // Moving an element would close it or take its focus, so text is what moves.
  const elements = wanted.filter((node) => node instanceof Element);
  elements.forEach((node, place) => {
    if (old.children[place] !== node) old.insertBefore(node, old.children[place] ?? null);
  });
  wanted.reduceRight((next, node) => {
    if (!(node instanceof Element) && (node.parentNode !== old || node.nextSibling !== next)) {
      old.insertBefore(node, next);
    }
    return node;
  }, null);
}
