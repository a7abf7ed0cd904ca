// Building and updating the page. Text reaches it only as text nodes, so ids and labels are never markup.

export const byId = (id) => document.getElementById(id);

const RIGHT_TO_LEFT = "[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]";
const IN_A_NAME = "[^\\s,;:()“”]";
const WORD = `${IN_A_NAME}*${RIGHT_TO_LEFT}${IN_A_NAME}*`;
const HAS_RIGHT_TO_LEFT = new RegExp(RIGHT_TO_LEFT, "u");
const RIGHT_TO_LEFT_NAME = new RegExp(`(${WORD}(?: ${WORD})*(?<!\\.))`, "u");

/** Keeps names from moving the figures beside them: one written right to left is set apart, and overrides are spelt out. */
function inOrder(text) {
  const spelt = text.replace(/\p{Bidi_Control}/gu, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
  if (!HAS_RIGHT_TO_LEFT.test(spelt)) return spelt;
  const apart = (name) => Object.assign(document.createElement("bdi"), { textContent: name });
  return spelt.split(RIGHT_TO_LEFT_NAME).map((piece, index) => (index % 2 ? apart(piece) : piece));
}

/** `spec` is a tag with classes, as in "td.number". Children that are false, null or undefined are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const given = children.flat(Infinity).filter((child) => child || child === 0);
  element.append(...given.flatMap((child) => (typeof child === "string" ? inOrder(child) : child)));
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** A header that begins with ">" is of a column of numbers. */
export function table(headers, rows) {
  const cell = (tag, content, column) => el(headers[column].startsWith(">") ? `${tag}.number` : tag, content);
  return el(
    "table",
    el("tr", headers.map((header, column) => cell("th", header.replace(/^>/, ""), column))),
    rows.map((row) => el("tr", row.map((content, column) => cell("td", content, column)))),
  );
}

/** A bar whose full width is `most`. What is used beyond the ceiling has a colour of its own. */
export function bar(used, most, { guarantee, ceiling } = {}) {
  const percent = (value) => `${Math.min(100, (100 * value) / (most || 1))}%`;
  return el(
    "div.bar",
    styled(el("i.used"), { width: percent(used) }),
    used > ceiling && styled(el("i.excess"), { left: percent(ceiling), width: percent(used - ceiling) }),
    guarantee !== undefined && styled(el("i.guarantee"), { left: percent(guarantee) }),
    ceiling !== undefined && styled(el("i.ceiling"), { left: percent(ceiling) }),
  );
}

/** A link to the details that `view` names: see panel.js. */
export const linkTo = (view, ...content) => Object.assign(el("a", content), { href: `#${new URLSearchParams(view)}` });
export const link = (id) => linkTo({ id }, id);
export const groupLink = (group) => linkTo({ group }, group);
export const labelLink = (label, value) => linkTo({ hosts: "", label, value }, label, "=", value);
export const joined = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));

/** Give a container new content by changing only what differs, so that focus and selection outlast a refresh. */
export function update(container, ...content) {
  const focused = container.contains(document.activeElement) && document.activeElement.getAttribute("href");
  mergeChildren(container, el("div", content));
  if (focused && document.activeElement.getAttribute("href") !== focused) {
    const moved = [...container.querySelectorAll("a")].find((anchor) => anchor.getAttribute("href") === focused);
    moved?.focus({ preventScroll: true });
  }
}

function mergeChildren(shown, fresh) {
  const children = [...fresh.childNodes];
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (!old.isEqualNode(child)) merge(old, child);
  });
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
}

function merge(shown, fresh) {
  if (shown.nodeType === Node.TEXT_NODE) {
    shown.data = fresh.data;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") shown.style.cssText = value; // the content policy forbids setting the attribute
    else shown.setAttribute(name, value);
  }
  mergeChildren(shown, fresh);
}

/** Fill a <select>, unless it may be open. `none` names the empty value, if there is one. */
export function offer(select, values, current, none) {
  if (document.activeElement === select) return;
  const all = none ? ["", ...values] : values;
  select.replaceChildren(...all.map((value) => new Option(value || none, value, false, value === current)));
}
