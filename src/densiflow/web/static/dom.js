// Elements. Names from the data only ever become text nodes: no script here parses HTML.

const $ = (selector) => document.querySelector(selector);

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

const badge = (text, kind = "") => el("span", { className: `badge ${kind}` }, text);

/** A name that breaks across lines after its separators, and not within its words. */
const breakable = (name) => name.split(/(?<=[/._:])/).flatMap((part, i) => (i ? [el("wbr"), part] : [part]));

/** Replace an element's children. A focused link keeps the focus, if it is still among them. */
function replace(holder, ...children) {
  const fresh = holder.cloneNode();
  fresh.append(...children);
  if (fresh.isEqualNode(holder)) return;
  const focused = document.activeElement;
  const link = focused.matches("a") && holder.contains(focused) ? focused : null;
  const twin = link && [...fresh.querySelectorAll("a")].find((other) => other.href === link.href);
  if (twin) link.replaceChildren(...twin.childNodes);
  twin?.replaceWith(link);
  holder.replaceChildren(...fresh.childNodes);
  if (twin) link.focus({ preventScroll: true });
}

/** The same, but on the live page selected text stays until it is let go. So it is not for anything about alerts. */
function fill(holder, ...children) {
  const selection = getSelection();
  const held = source.live && holder.hasChildNodes() && !selection.isCollapsed && selection.containsNode(holder, true);
  holder.toggleAttribute("data-held", held);
  if (!held) replace(holder, ...children);
}

/** Before `part` shows something else altogether. */
function letGo(part) {
  if (getSelection().containsNode(part, true)) getSelection().removeAllRanges();
  if (part.contains(document.activeElement)) document.activeElement.blur();
}
