// What the page's sections share. Text reaches the page only as text nodes, so ids and labels are never markup.

export const byId = (id) => document.getElementById(id);

/** `spec` is a tag with classes, as in "td.number". Children that are false, null or undefined are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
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

/** A bar whose full width is `most`. `marks` gives the value at which each class of mark stands. */
export function bar(used, most, marks = {}) {
  const part = (kind, side, value) => {
    const element = el(`i.${kind}`);
    element.style[side] = `${Math.min(100, (100 * value) / (most || 1))}%`;
    return element;
  };
  const marked = Object.entries(marks).filter(([, value]) => value !== undefined);
  return el("div.bar", part("used", "width", used), marked.map(([kind, value]) => part(kind, "left", value)));
}

export function link(id) {
  return Object.assign(el("a", id), { href: `#${new URLSearchParams({ id })}` });
}

export const number = (value, digits = 3) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const joined = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));

export function quantity(resource, value) {
  if (!value || (resource !== "memory" && resource !== "disk")) return number(value, value >= 1000 ? 0 : 3);
  const power = Math.min(Math.floor(Math.log2(Math.abs(value)) / 10), 5);
  return `${number(value / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function amounts(resources) {
  return Object.entries(resources).map(([name, value]) => `${quantity(name, value)} ${name}`).join(", ") || "nothing";
}

export function ago(time) {
  const seconds = Math.max(0, Date.now() / 1000 - time);
  const [unit, length] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, of]) => seconds >= 2 * of) ?? ["s", 1];
  return `${number(Math.floor(seconds / length))} ${unit}`;
}

/** Objects have no prototype, because users choose their keys: a resource may be named "constructor". */
export async function ask(path, query = {}) {
  let response;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(60000) });
  } catch {
    throw new Error("the worker does not answer");
  }
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return JSON.parse(text, (_, value) =>
    value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value,
  );
}
