// The map of hosts: a tile for each rack, a square for each host. A canvas, because there may be 100,000 of them.

import { ask, latestOnly } from "./api.js";
import { chosen, remember } from "./choices.js";
import { byId, el, link, linkTo, offer, styled, update } from "./elements.js";
import { cornerOf, layOut, placeAfter, placeAt, shortNames, TALLEST } from "./map_layout.js";
import { count, number } from "./words.js";

const OVERCOMMITTED = 101;
const NAME_FONT = "11px system-ui, sans-serif"; // as in page.css
const canvas = byId("heat");
let map = null;
let layout = { tiles: [] };
let cursor = [0, 0]; // the keyboard's place
let tipTimer = 0;

const bytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer;
const colour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`).trim();
const slotAt = ([tile, host]) => layout.tiles[tile].rack.slots[host];
const pixels = (sizes) => Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, `${size}px`]));

function unpack({ label, domains, state_names: stateNames, ...columns }) {
  const [states, loads] = [columns.states, columns.loads].map((column) => new Int8Array(bytes(column)));
  const codes = new Int32Array(bytes(columns.codes));
  const all = domains.map((value, code) => ({ value: code ? value : "", slots: [] }));
  states.forEach((state, slot) => state >= 0 && all[codes[slot] ?? 0].slots.push(slot));
  const { compare } = new Intl.Collator("en", { numeric: true });
  const racks = all.filter((rack) => rack.slots.length).sort((a, b) => !a.value - !b.value || compare(a.value, b.value));
  const names = shortNames(racks.map((rack) => rack.value).filter(Boolean));
  const pen = Object.assign(canvas.getContext("2d"), { font: NAME_FONT });
  racks.forEach((rack, index) => {
    rack.name = names[index] ?? (label ? `no ${label}` : "all hosts");
    rack.nameWidth = Math.ceil(pen.measureText(rack.name).width) + 2;
  });
  return { label, stateNames, states, loads, racks };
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
  return state ? map.stateNames[state] : load === OVERCOMMITTED ? "overcommitted" : load < 0 ? "none" : load;
}

function draw() {
  const width = byId("map").clientWidth;
  const { tiles, size, named, height } = (layout = layOut(map.racks, width));
  const scale = Math.min(devicePixelRatio, TALLEST / height);
  Object.assign(styled(canvas, pixels({ width, height })), { width: width * scale, height: height * scale });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  const squares = new Map();
  tiles.forEach(({ rack }, tile) =>
    rack.slots.forEach((slot, host) => {
      const kind = look(slot);
      if (!squares.has(kind)) squares.set(kind, []);
      squares.get(kind).push(cornerOf(layout, [tile, host]));
    }),
  );
  const [side, shade] = [size - (size > 12 ? 2 : size > 2 ? 1 : 0), shades()];
  for (const [kind, corners] of squares) {
    pen.fillStyle = shade[kind] ?? colour(kind);
    for (const [x, y] of corners) pen.fillRect(x, y, side, side);
  }
  update(byId("racks"), named && tiles.map(nameOf));
  describe(squares);
  if (layout.tiles[cursor[0]]?.rack.slots[cursor[1]] === undefined) cursor = [0, 0];
  drawCursor();
}

/** Tab passes over these, since there may be hundreds: the keyboard reaches a rack through any of its hosts. */
function nameOf({ rack, x, top, wide }) {
  const name = linkTo({ hosts: "", label: map.label, value: rack.value }, rack.name);
  return Object.assign(styled(name, pixels({ left: x, top, width: wide })), { title: rack.value, tabIndex: -1 });
}

function describe(squares) {
  const hosts = map.racks.reduce((sum, rack) => sum + rack.slots.length, 0);
  canvas.ariaLabel = count(hosts, "host") + (map.label ? ` in ${count(map.racks.length, "value")} of ${map.label}` : "");
  const key = (kind, words) => el("span", styled(el("i"), { background: `var(--${kind})` }), words);
  const unusual = [...map.stateNames, "overcommitted", "none"].filter((kind) => squares.has(kind));
  const words = (kind) => `${number(squares.get(kind).length)} ${kind === "none" ? "without it" : kind}`;
  const shortened = layout.named && map.racks.find((rack) => rack.value && rack.name !== rack.value);
  const legend = [
    key("idle", "idle"),
    el("span", "1%", el("i.scale"), "full"),
    unusual.map((kind) => key(kind, words(kind))),
    shortened && el("span", `${shortened.name} stands for ${shortened.value}`),
    layout.height > byId("map").clientHeight && el("span", "Scroll the map to see every host."),
    !layout.named && el("span", "There are too many tiles to name. Point at one, or choose another label."),
  ];
  update(byId("legend"), hosts ? legend : "No host has registered yet.");
}

export const refreshMap = latestOnly(
  () => ask("map", chosen("label", "resource")),
  (answer) => {
    offer(byId("label"), answer.labels, answer.label, "nothing");
    offer(byId("resource"), answer.resources, answer.resource, "the fullest resource");
    map = unpack(answer);
    draw();
  },
);

const hostIn = (slot) => ask("slot", { slot }).catch(() => null);

function showTip(place) {
  const tip = byId("tip");
  clearTimeout(tipTimer);
  tip.hidden = !place;
  if (!place) return;
  const [slot, { rack }] = [slotAt(place), layout.tiles[place[0]]];
  const [kind, load] = [look(slot), map.loads[slot]];
  const words = [rack.value || rack.name, load >= 0 && load <= 100 && `${load}%`, typeof kind === "string" && kind];
  update(tip, words.filter(Boolean).join(" · "));
  const [[x, y], { left, top }] = [cornerOf(layout, place), canvas.getBoundingClientRect()];
  styled(tip, pixels({
    left: Math.max(0, Math.min(left + x + layout.size, innerWidth - 310)),
    top: Math.min(top + y + layout.size + 8, innerHeight - 50),
  }));
  const timer = (tipTimer = setTimeout(async () => {
    const id = await hostIn(slot);
    if (id && timer === tipTimer) tip.prepend(el("b", id), " · ");
  }, 120));
}

async function open(place) {
  const id = place && (await hostIn(slotAt(place)));
  if (id) location.hash = link(id).hash;
}

function drawCursor() {
  byId("cursor").hidden = !(layout.tiles.length && canvas.matches(":focus-visible"));
  if (byId("cursor").hidden) return;
  const [left, top] = cornerOf(layout, cursor);
  styled(byId("cursor"), pixels({ left, top, width: layout.size, height: layout.size }));
}

function moveCursor(place) {
  cursor = place;
  drawCursor();
  if (byId("cursor").hidden) return;
  byId("cursor").scrollIntoView({ block: "nearest" });
  showTip(cursor);
}

const pointedAt = (event) => placeAt(layout, event.offsetX, event.offsetY);
canvas.onmousemove = (event) => showTip(pointedAt(event));
canvas.onmouseleave = () => showTip(null);
canvas.onclick = (event) => {
  cursor = pointedAt(event) ?? cursor;
  open(pointedAt(event));
};
canvas.onfocus = () => moveCursor(cursor);
canvas.onblur = () => {
  drawCursor();
  showTip(null);
};
canvas.onkeydown = (event) => {
  if (!layout.tiles.length || event.altKey || event.ctrlKey || event.metaKey) return;
  const next = placeAfter(layout, cursor, event.key);
  if (next) moveCursor(next);
  else if (event.key === "Enter") open(cursor);
  else return;
  event.preventDefault();
};
remember(byId("label"), refreshMap);
remember(byId("resource"), refreshMap);
addEventListener("resize", () => map && draw());
