// The heat map: a tile for each rack, a square for each host. A canvas, because there may be 100,000 of them.

import { ask, byId, count, el, link, number } from "./parts.js";

const STATES = ["ready", "provisioning", "cordoned", "draining", "down"];
const OVERCOMMITTED = 101;
const SIZES = [26, 22, 18, 15, 13, 11, 9, 8, 7, 6, 5, 4, 3, 2, 1]; // of a square with its gap, in pixels
const LEAST_SIZE_WITH_NAMES = 5;
const NAME_HEIGHT = 15;
const TALLEST = 16000; // that browsers draw
const canvas = byId("heat");
const chosen = {};
let map = null;
let layout = { tiles: [] };
let tipTimer = 0;

const bytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer;
const colour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`).trim();

function unpack(answer) {
  const [states, loads] = [answer.states, answer.loads].map((column) => new Int8Array(bytes(column)));
  const codes = new Int32Array(bytes(answer.codes));
  const unlabelled = answer.label ? `no ${answer.label}` : "all hosts";
  const racks = answer.domains.map((name, code) => ({ name: code ? name : unlabelled, code, slots: [] }));
  states.forEach((state, slot) => state >= 0 && racks[codes[slot] ?? 0].slots.push(slot));
  const { compare } = new Intl.Collator("en", { numeric: true });
  const used = racks.filter((rack) => rack.slots.length).sort((a, b) => !a.code - !b.code || compare(a.name, b.name));
  return { label: answer.label, states, loads, racks: used };
}

function arrange(size, width) {
  const named = size >= LEAST_SIZE_WITH_NAMES;
  const [top, gap] = named ? [NAME_HEIGHT, Math.max(8, size)] : [0, size + 1];
  const usual = map.racks.map((rack) => rack.slots.length).sort((a, b) => a - b)[map.racks.length >> 1];
  let [x, y, bottom] = [0, 0, 0];
  const tiles = map.racks.map((rack) => {
    const hosts = rack.slots.length > 4 * usual ? rack.slots.length : usual;
    const columns = Math.min(map.racks.length > 1 ? Math.ceil(Math.sqrt(hosts * 2.5)) : hosts, Math.floor(width / size));
    const wide = Math.max(columns * size, named ? 48 : 0);
    if (x + wide > width) [x, y] = [0, bottom + (named ? gap >> 1 : gap)];
    const tile = { rack, x, y: y + top, columns, wide };
    bottom = Math.max(bottom, tile.y + Math.ceil(rack.slots.length / columns) * size);
    x += wide + gap;
    return tile;
  });
  return { tiles, size, named, height: Math.ceil(bottom) + 4 };
}

/** The largest squares that fit in a screenful, or for a very large pool the smallest that can be seen. */
function bestLayout(width) {
  let found;
  for (const size of SIZES) {
    found = arrange(size, width);
    if (found.height <= (size > 8 ? 420 : size > 2 ? 900 : TALLEST)) break;
  }
  return found;
}

function shades() {
  const stops = ["low", "middle", "full"].map(colour);
  return Array.from({ length: 101 }, (_, load) => {
    const [from, to] = load < 50 ? stops : stops.slice(1);
    return load ? `color-mix(in srgb, ${to} ${2 * (load < 50 ? load : load - 50)}%, ${from})` : colour("idle");
  });
}

/** What a host is drawn as: a percentage, or the name of a colour. */
function look(slot) {
  const [state, load] = [map.states[slot], map.loads[slot]];
  return state ? STATES[state] : load === OVERCOMMITTED ? "overcommitted" : load < 0 ? "none" : load;
}

function draw() {
  const width = byId("map").clientWidth;
  const { tiles, size, named, height } = (layout = bestLayout(width));
  const scale = Math.min(devicePixelRatio, TALLEST / height);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  Object.assign(pen, { font: "11px system-ui, sans-serif", fillStyle: colour("soft") });
  const squares = new Map();
  for (const { rack, x, y, columns, wide } of tiles) {
    if (named) pen.fillText(shortened(pen, rack.name, wide), x, y - 4);
    rack.slots.forEach((slot, index) => {
      const kind = look(slot);
      if (!squares.has(kind)) squares.set(kind, []);
      squares.get(kind).push([x + (index % columns) * size, y + Math.floor(index / columns) * size]);
    });
  }
  const [side, shade] = [size - (size > 12 ? 2 : size > 2 ? 1 : 0), shades()];
  for (const [kind, places] of squares) {
    pen.fillStyle = shade[kind] ?? colour(kind);
    for (const [x, y] of places) pen.fillRect(x, y, side, side);
  }
  describe(squares);
}

function shortened(pen, name, width) {
  if (pen.measureText(name).width <= width) return name;
  let end = [...name].slice(-40); // racks' names tend to differ at the end
  while (end.length && pen.measureText(`…${end.join("")}`).width > width) end = end.slice(1);
  return `…${end.join("")}`;
}

function describe(squares) {
  const hosts = map.racks.reduce((sum, rack) => sum + rack.slots.length, 0);
  canvas.ariaLabel = count(hosts, "host") + (map.label ? ` in ${count(map.racks.length, "value")} of ${map.label}` : "");
  const key = (kind, words) => {
    const swatch = el("i");
    swatch.style.background = `var(--${kind})`;
    return el("span", swatch, words);
  };
  const unusual = [...STATES, "overcommitted", "none"].filter((kind) => squares.has(kind));
  const words = (kind) => `${number(squares.get(kind).length)} ${kind === "none" ? "without it" : kind}`;
  const legend = [key("idle", "idle"), el("span", "1%", el("i.scale"), "full"), ...unusual.map((k) => key(k, words(k)))];
  byId("legend").replaceChildren(...(hosts ? legend : ["No host has been set."]));
}

function offer(name, values, current, none) {
  const select = byId(name);
  if (document.activeElement === select) return; // it may be open
  select.replaceChildren(...["", ...values].map((value) => new Option(value || none, value, false, value === current)));
}

export async function refreshMap() {
  const asked = JSON.stringify(chosen);
  const answer = await ask("hosts", chosen);
  if (asked !== JSON.stringify(chosen)) return;
  offer("label", answer.labels, answer.label, "nothing");
  offer("resource", answer.resources, answer.resource, "the fullest resource");
  map = unpack(answer);
  draw();
}

function hostAt({ offsetX, offsetY }) {
  for (const { rack, x, y, columns } of layout.tiles) {
    const [column, row] = [offsetX - x, offsetY - y].map((offset) => Math.floor(offset / layout.size));
    const slot = column >= 0 && column < columns ? rack.slots[row * columns + column] : undefined;
    if (slot !== undefined) return { rack, slot };
  }
}

const hostIn = (slot) => ask("lookup", { slot }).then((found) => found.host, () => null);

canvas.onmousemove = (event) => {
  const [tip, at] = [byId("tip"), hostAt(event)];
  clearTimeout(tipTimer);
  tip.hidden = !at;
  if (!at) return;
  const [kind, load] = [look(at.slot), map.loads[at.slot]];
  const words = [at.rack.name, load >= 0 && load <= 100 && `${load}%`, typeof kind === "string" && kind];
  tip.textContent = words.filter(Boolean).join(" · ");
  const left = Math.max(0, Math.min(event.offsetX + 12, canvas.clientWidth - 200));
  Object.assign(tip.style, { left: `${left}px`, top: `${event.offsetY + 16}px` });
  const timer = (tipTimer = setTimeout(async () => {
    const host = await hostIn(at.slot);
    if (host && timer === tipTimer) tip.prepend(el("b", host.id), " · ");
  }, 120));
};
canvas.onmouseleave = () => (byId("tip").hidden = true);
canvas.onclick = async (event) => {
  const at = hostAt(event);
  const host = at && (await hostIn(at.slot));
  if (host) location.hash = link(host.id).hash;
};
for (const name of ["label", "resource"]) {
  byId(name).onchange = ({ target }) => {
    chosen[name] = target.value;
    refreshMap().catch(() => {}); // the next refresh says what is wrong
  };
}
addEventListener("resize", () => map && draw());
