// Where the map's tiles and squares go, and what the tiles are called.

const SIZES = [26, 22, 18, 15, 13, 11, 9, 8, 7, 6, 5, 4, 3, 2, 1]; // of a square with its gap, in pixels
const LEAST_SIZE_WITH_NAMES = 7;
const MOST_NAMES = 1500;
const NAME_HEIGHT = 16;
const SHORT_NAME = 12; // characters
const SCREENFUL = 460;
export const TALLEST = 16000; // that browsers draw

/** Long names lose the words that all of them have in the same place, except a word that names a number. */
export function shortNames(names) {
  if (names.length < 2 || names.every((name) => name.length <= SHORT_NAME)) return names;
  const split = names.map((name) => name.split(/(?<=[^\p{L}\p{N}])/u));
  const common = split[0].map((word, index) => split.every((words) => words[index] === word));
  const isKept = (words, index) => !common[index] || (!common[index + 1] && /^\d/.test(words[index + 1] ?? ""));
  const short = split.map((words) =>
    words.map((word, index) => (isKept(words, index) ? word : "…")).join("").replace(/[^\p{L}\p{N}]*…/gu, "…"),
  );
  return new Set(short).size === names.length ? short : names;
}

function arrange(racks, size, width, named) {
  const gap = named ? Math.max(10, size) : size + 1;
  const usual = racks.map((rack) => rack.slots.length).sort((a, b) => a - b)[racks.length >> 1];
  let [x, y, bottom] = [0, 0, 0];
  const tiles = racks.map((rack) => {
    const hosts = rack.slots.length > 4 * usual ? rack.slots.length : usual;
    const nameWidth = named ? rack.nameWidth : 0;
    const wanted = racks.length > 1 ? Math.max(Math.ceil(Math.sqrt(hosts * 2.5)), Math.floor(nameWidth / size)) : hosts;
    const columns = Math.max(1, Math.min(wanted, Math.floor(width / size)));
    const wide = Math.min(width, Math.max(columns * size, nameWidth));
    const nameHeight = named ? NAME_HEIGHT * Math.ceil(nameWidth / (0.9 * width) || 1) : 0;
    if (x + wide > width) [x, y] = [0, bottom + (named ? gap >> 1 : gap)];
    const tile = { rack, x, top: y, y: y + nameHeight, columns, wide };
    bottom = Math.max(bottom, tile.y + Math.ceil(rack.slots.length / columns) * size);
    x += wide + gap;
    return tile;
  });
  return { tiles, size, named, height: Math.ceil(bottom) + 4 };
}

/** The largest squares that fit in a screenful. Rather than lose its names, the map grows and scrolls. */
export function layOut(racks, width) {
  let found;
  for (const size of racks.length <= MOST_NAMES ? SIZES.filter((size) => size >= LEAST_SIZE_WITH_NAMES) : []) {
    found = arrange(racks, size, width, true);
    if (found.height <= SCREENFUL) break;
  }
  if (found?.height <= TALLEST) return found;
  for (const size of SIZES) {
    found = arrange(racks, size, width, false);
    if (found.height <= (size > 2 ? 2 * SCREENFUL : TALLEST)) break;
  }
  return found;
}

/** A place is a tile's index and a host's index in that tile. */
export function cornerOf({ tiles, size }, [tile, host]) {
  const { x, y, columns } = tiles[tile];
  return [x + (host % columns) * size, y + Math.floor(host / columns) * size];
}

export function placeAt({ tiles, size }, left, top) {
  for (const [tile, { rack, x, y, columns }] of tiles.entries()) {
    const [column, row] = [left - x, top - y].map((offset) => Math.floor(offset / size));
    const host = row * columns + column;
    if (column >= 0 && column < columns && row >= 0 && host < rack.slots.length) return [tile, host];
  }
}

/** Where a key leads from a place, or nothing if it is not a key that moves. */
export function placeAfter({ tiles }, [tile, host], key) {
  const lastOf = (index) => [index, tiles[index].rack.slots.length - 1];
  const step = (by) => {
    if (host + by < 0) return tile ? lastOf(tile - 1) : [0, 0];
    if (host + by < tiles[tile].rack.slots.length) return [tile, host + by];
    return tile + 1 < tiles.length ? [tile + 1, 0] : lastOf(tile);
  };
  return {
    ArrowLeft: step(-1),
    ArrowRight: step(1),
    ArrowUp: step(-tiles[tile].columns),
    ArrowDown: step(tiles[tile].columns),
    PageUp: [Math.max(0, tile - 1), 0],
    PageDown: [Math.min(tiles.length - 1, tile + 1), 0],
    Home: [0, 0],
    End: lastOf(tiles.length - 1),
  }[key];
}
