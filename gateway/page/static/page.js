// Keeps the page current: fetches its URL again and patches in only what differs, which leaves
// the scroll position, open <details>, typed text and the selection as they are.

const EVERY_MS = 2000;

let busy = false;
let sliderMoved = false;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A slider that was dragged no longer follows its attribute.
  if (old.id === "slider") old.value = fresh.getAttribute("value");
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  // A child pairs with the one that has its id, or else with the next of its kind. No element
  // is ever moved, since that would reset its focus and scrolling.
  const key = (node) => node.id || node.nodeName;
  const wanted = new Set([...fresh.childNodes].map(key));
  const ids = new Set([...old.children].map((child) => child.id));
  let next = old.firstChild;
  const drop = () => {
    const gone = next;
    next = next.nextSibling;
    if (!gone.matches?.(".event[open]")) gone.remove(); // being read, though now off this page
  };
  for (const child of [...fresh.childNodes]) {
    const isThere = child.id && ids.has(child.id);
    while (next && key(next) !== key(child) && (isThere || !wanted.has(key(next)))) drop();
    if (next && key(next) === key(child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) drop();
}

async function refresh() {
  if (busy) return;
  [busy, sliderMoved] = [true, false];
  try {
    const response = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.querySelector("main")) throw new Error("The reply is not a page.");
    const slider = document.getElementById("slider");
    const place = slider?.value;
    patch(document.body, fresh.body);
    if (sliderMoved) slider.value = place; // this reply is for where it was before
  } catch {
    document.body.className = "offline";
  }
  busy = false;
  if (sliderMoved) refresh();
}

document.addEventListener("input", ({ target }) => {
  if (target.id !== "slider") return;
  const url = new URL(location.href);
  url.hash = "";
  // At its end the slider follows new events; anywhere else it stays on its own.
  if (target.value === target.max) url.searchParams.delete("at");
  else url.searchParams.set("at", target.dataset.seqs.split(" ")[target.value]);
  history.replaceState(null, "", url);
  sliderMoved = true;
  refresh();
});

setInterval(() => document.hidden || refresh(), EVERY_MS);
