// The panel of details. It shows what the address names after its #, so every view can be linked to:
// id=, find=, group=, reason=, state=, or hosts= (a state, perhaps with label= and value=).

import { ask, latestOnly } from "./api.js";
import { departures, heading, hostDetails, workDetails } from "./details.js";
import { byId, el, groupLink, link, linkTo, table, update } from "./elements.js";
import { groupDetails } from "./groups.js";
import { count, number, since, whyWaiting } from "./words.js";

const FIRST_ROWS = 25;
const MOST_ROWS = 1000;
const panel = byId("found");
let opener = null; // where the focus returns to
let shownSubject = "";

const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const rowsWanted = () => Math.min(MOST_ROWS, Number(view().rows) || FIRST_ROWS);

const workName = ({ id, group, tenant, tasks, stays_because: stays }) => [
  link(id),
  el("small.soft.block", group, tenant && `, of tenant ${tenant}`, tasks > 1 && `, ${count(tasks, "task")}`),
  stays && el("small.block", `It is still here because ${stays}.`),
];

const LISTS = {
  waiting: ["Waiting", ["task or job", "why", ">for"], (work) => [workName(work), whyWaiting(work.reason), since(work.since)]],
  running: ["Running", ["task or job", "on", ">for"], (work) => [workName(work), work.host && link(work.host), since(work.since)]],
  hosts: ["Hosts", ["host", "state", ">tasks"], (host) => [link(host.id), host.state, number(host.tasks)]],
  groups: ["Groups", ["group", ">running", ">waiting"], ({ status: g }) => [groupLink(g.group), number(g.running), number(g.waiting)]],
};

function listed(kind, { rows, more }) {
  const [title, headers, row] = LISTS[kind];
  const longer = rowsWanted() < MOST_ROWS ? linkTo({ ...view(), rows: rowsWanted() * 4 }, "Show more")
    : "Narrow the search, or use allotd list.";
  return rows.length > 0 && [
    el("h3", title),
    table(headers, rows.map(row)),
    more && el("p.soft", `These are the first ${number(rows.length)}. `, longer),
  ];
}

async function lists(kinds, query, ifEmpty) {
  const answers = await Promise.all(kinds.map((kind) => ask(kind, { ...query, most: rowsWanted() })));
  const parts = kinds.map((kind, index) => listed(kind, answers[index])).filter(Boolean);
  return parts.length ? parts : el("p.soft", ifEmpty);
}

async function search(find) {
  const nothing = "No live task, job, host or group has this in its name.";
  return [heading(`Names with “${find}”`), await lists(["groups", "waiting", "running", "hosts"], { find }, nothing)];
}

async function lookUp(id) {
  const { work, tenant, obstacles, host, departures: left } = await ask("lookup", { id });
  if (!work && !host && !left.latest.length) return search(id);
  return [
    work && workDetails(work, tenant, obstacles),
    host && [hostDetails(host), await lists(["running"], { host: id }, host.stopping_count ? "Nothing else runs on it." : "Nothing runs on it.")],
    !host && left.latest.length > 0 && [heading(id, "removed"), el("p.soft", "A host that is no longer in the pool.")],
    departures(left, host?.state === "down" || host?.state === "draining"),
    el("p", el("small", linkTo({ find: id }, "Find other names that contain this one"))),
  ];
}

async function group(path) {
  const family = await ask("groups", { group: path, most: rowsWanted() });
  const own = family.rows.find((row) => row.status.group === path);
  if (!own) return [heading(path), el("p.soft", "This group has no quota and no live work.")];
  return [
    heading(path),
    groupDetails(own),
    listed("groups", { ...family, rows: family.rows.filter((row) => row !== own) }),
    await lists(["waiting", "running"], { group: path }, "It has no live work."),
  ];
}

async function content({ id, find, group: path, reason, state, hosts, label = "", value = "" }) {
  if (id) return lookUp(id);
  if (find) return search(find);
  if (path) return group(path);
  if (reason) return [heading(whyWaiting(reason)), await lists(["waiting"], { reason }, "Nothing waits for this reason.")];
  if (state === "waiting" || state === "running") return [heading("Work"), await lists([state], {}, `Nothing is ${state}.`)];
  if (hosts === undefined) return null;
  const title = label ? (value ? `${label}=${value}` : `No ${label}`) : hosts ? `State: ${hosts}` : "The pool";
  return [heading(title), await lists(["hosts"], { state: hosts, label, value }, "There is no such host.")];
}

export const refreshPanel = latestOnly(
  () => content(view()).catch((error) => el("p.soft", `Not looked up: ${error.message}.`)),
  (shown) => {
    panel.hidden = !shown;
    update(byId("details"), shown);
  },
);

function follow() {
  const { rows, ...subject } = view();
  if (new URLSearchParams(subject).toString() !== shownSubject) {
    shownSubject = new URLSearchParams(subject).toString();
    byId("id").value = subject.id ?? subject.find ?? "";
    if (!panel.contains(document.activeElement)) opener = document.activeElement;
    panel.hidden = !shownSubject;
    byId("details").replaceChildren(el("p.soft", "Looking…"));
    panel.scrollTop = 0;
    (shownSubject ? panel : opener)?.focus({ preventScroll: true });
  }
  refreshPanel();
}

/** Setting an empty `location.hash` would scroll to the top. */
function close() {
  history.pushState(null, "", location.pathname + location.search);
  follow();
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  const id = byId("id").value.trim();
  if (!id) close();
  else if (id === view().id) refreshPanel();
  else location.hash = link(id).hash;
};
byId("close").onclick = close;
addEventListener("keydown", ({ key }) => key === "Escape" && !panel.hidden && close());
addEventListener("hashchange", follow);
follow();
