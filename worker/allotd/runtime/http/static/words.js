// Figures, times and codes, as a person would say them.

const UNITS = new Map([["cpu", ["core", "cores"]], ["gpu", ["GPU", "GPUs"]], ["network", ["Mbit/s", "Mbit/s"]],
  ["tasks", ["task", "tasks"]]]);
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const MOST_PORTS = 4;

const WAITING = {
  __proto__: null, // a reason may come from the address
  DEPENDENCY: "Other work must end first",
  ARRAY_LIMIT: "Its array runs only so many at once",
  BACKOFF: "Pausing after a failed attempt",
  NO_QUOTA: "No quota covers the group",
  QUOTA_TOO_SMALL: "Larger than the quota allows",
  NO_MATCHING_HOST: "No host matches",
  NO_HOST_LARGE_ENOUGH: "Too large for any host",
  QUOTA_EXCEEDED: "The group is at its ceiling",
  INSUFFICIENT_RESOURCES: "No room now",
  RULES_UNSATISFIED: "No room where its rules allow",
  HELD_FOR_OTHERS: "The room is kept for others",
  SEARCH_LIMIT: "The search has not found a place",
  UNDECIDED: "Not tried yet",
};
const EVICTED = {
  __proto__: null,
  PREEMPTED: "gave way to a higher priority",
  RECLAIMED: "gave way to another claim on the room",
  HOST_LOST: "the host was lost",
  HOST_DRAINING: "the host was drained",
  JOB_RESTART: "its job was restarted",
  FAILED: "the attempt failed",
  TIME_LIMIT: "it reached its time limit",
};
const FAILED = {
  __proto__: null,
  FAILED: "Failed, with no exit status",
  TIME_LIMIT: "Reached its time limit",
  DEPENDENCY_FAILED: "What it was to start after did not finish",
  INTERNAL_ERROR: "The worker failed on it",
};
const CAUSES = new Map([
  ["resource", (name) => `not enough ${name} free`],
  ["label", (name) => (name === "host" ? "not a host that it asks for" : `its ${name} label does not match`)],
  ["taint", (name) => `has the taint ${name}, which is not tolerated`],
  ["rule", (name) => `would break the ${name} rule`],
  ["state", () => "takes no new work"],
  ["reserved", () => "reserved for another group"],
  ["unsuited", () => "lacks its directory, a secret or the like"],
  ["numa", () => "too few NUMA cells with room"],
  ["ports", () => "too few free ports"],
  ["plugin", (name) => `the plug-in ${name} fails on it`],
  ["spare", () => "kept as a spare"],
  ["rented", () => "rented for other work, or left to empty"],
  ["held", () => "held or kept for other work"],
  ["quota", (key) => `the group is at its ceiling on ${key}`],
]);

export const whyWaiting = (reason) => WAITING[reason] ?? reason;
export const whyEvicted = (reason) => EVICTED[reason] ?? reason;

export function whyFailed(reason, exit) {
  if (exit !== null) return `Exit status ${exit}`;
  if (reason in WAITING) return `Timed out while waiting (${WAITING[reason].toLowerCase()})`;
  return FAILED[reason] ?? `Out of attempts (${whyEvicted(reason)})`;
}

/** What stops a host from taking a task. A plug-in's cause is shown as it is. */
export function whyBlocked(cause) {
  const [kind, ...name] = cause.split(":");
  return CAUSES.get(kind)?.(name.join(":")) ?? cause;
}

export const number = (value, digits = 3) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${number(100 * share, share < 0.1 ? 1 : 0)}%`;

const withoutLabel = (resource) => resource.split("[")[0]; // a limit may name a label: gpu[model=h100]
export const isBytes = (resource) => ["memory", "disk"].includes(withoutLabel(resource));
const figure = (value) => number(value, value >= 1000 ? 0 : 3);

/** An amount with its unit, for a place where the resource is named already. */
export function quantity(resource, value) {
  if (isBytes(resource)) {
    const power = value < 1 ? 0 : Math.min(Math.floor(Math.log2(value) / 10), BYTE_UNITS.length - 1);
    return `${number(value / 1024 ** power, 1)} ${BYTE_UNITS[power]}`;
  }
  const unit = UNITS.get(withoutLabel(resource))?.[value === 1 ? 0 : 1];
  return unit ? `${figure(value)} ${unit}` : figure(value);
}

export function partOf(resource, part, whole) {
  return `${isBytes(resource) && part ? quantity(resource, part) : figure(part)} of ${quantity(resource, whole)}`;
}

/** Use over time, from an amount times seconds. */
export function amountHours(resource, seconds) {
  const hours = seconds / 3600;
  if (isBytes(resource)) return `${quantity(resource, hours)}-hours`;
  return `${number(hours, hours >= 100 ? 0 : hours >= 1 ? 1 : 3)} ${UNITS.get(resource)?.[0] ?? resource}-hours`;
}

export function amounts(resources) {
  const named = ([name, value]) => {
    if (UNITS.has(name)) return quantity(name, value);
    return `${quantity(name, value)} ${isBytes(name) || name.includes("[") ? "of " : ""}${name}`;
  };
  return Object.entries(resources).map(named).join(", ") || "nothing";
}

/** Such as 10.0.0.7:21000, 10.0.0.7:21001. */
export function endpoints(address, ports = []) {
  const host = address.includes(":") ? `[${address}]` : address;
  const named = ports.slice(0, MOST_PORTS).map((port) => `${host}:${port}`).join(", ");
  return ports.length > MOST_PORTS ? `${named} and ${count(ports.length - MOST_PORTS, "more port")}` : named || address;
}

let clockAhead = 0; // the worker's, in seconds: a browser's clock may be wrong
export const setClock = (workersTime) => (clockAhead = workersTime - Date.now() / 1000);
export const now = () => Date.now() / 1000 + clockAhead;

export function span(seconds, round = Math.floor) {
  const [unit, length] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, of]) => seconds >= 2 * of) ?? ["s", 1];
  return `${number(round(Math.max(0, seconds) / length))} ${unit}`;
}

export const since = (time) => span(now() - time);
export const within = (time) => span(time - now(), Math.ceil);

/** In the browser's time zone, with the day unless that is today. */
export function moment(time) {
  const date = new Date(time * 1000);
  const today = date.toDateString() === new Date(now() * 1000).toDateString();
  const day = today ? {} : { weekday: "short", day: "numeric", month: "short" };
  return date.toLocaleString("en-GB", { ...day, hour: "2-digit", minute: "2-digit" });
}
