// Builds elements. A string child is always a text node, so users' names stay text.

const PROPERTIES = new Set(["checked", "indeterminate"]);

/** `h("a.button", { href }, "Open")`. The attributes may be left out. */
export function h(selector, ...rest) {
  return fill((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return fill((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

function fill(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (PROPERTIES.has(name)) element[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...rest.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** Gives `region` these children. What has not changed stays, and the focus keeps its place. */
export function update(region, ...children) {
  const controls = () => [...region.querySelectorAll("button, a, input")];
  const place = controls().indexOf(document.activeElement);
  patchChildren(region, h("div", children));
  if (place >= 0 && !region.contains(document.activeElement))
    (controls()[place] ?? document.querySelector("h1"))?.focus({ preventScroll: true });
}

function patchChildren(old, fresh) {
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  before.slice(after.length).forEach((node) => node.remove());
  after.forEach((node, n) => {
    if (!before[n]) old.append(node);
    else if (before[n].isEqualNode(node)) return;
    else if (isSameBox(before[n], node)) patchChildren(before[n], node);
    else before[n].replaceWith(node);
  });
}

// A button with other words has another listener.
function isSameBox(a, b) {
  if (!(a instanceof Element) || a.tagName !== b.tagName || a.tagName === "BUTTON") return false;
  const names = new Set([...a.getAttributeNames(), ...b.getAttributeNames()]);
  return [...names].every((name) => a.getAttribute(name) === b.getAttribute(name));
}
