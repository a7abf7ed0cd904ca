// The panel of details. It shows what the address names after its #, so every view can be linked to:
// id=, find=, group=, reason=, state=, failures= (a reason, perhaps with exit=), or hosts= (a state, perhaps with label= and value=).

import { ask, latestOnly } from "./api.js";
import { bootingDetails, departures, heading, hostDetails, workDetails } from "./details.js";
import { byId, el, groupLink, labelLink, link, linkTo, table, update } from "./elements.js";
import { failureRow } from "./failures.js";
import { groupDetails } from "./groups.js";
import { isDefault, limits, quotaLine } from "./quotas.js";
import { count, endpoints, moment, now, number, since, whyFailed, whyWaiting } from "./words.js";

const FIRST_ROWS = 25;
const MOST_ROWS = 1000;
const DAY = 86400;
const panel = byId("found");
let opener = null; // where the focus returns to
let shownSubject = "";

const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const rowsWanted = () => Math.min(MOST_ROWS, Number(view().rows) || FIRST_ROWS);

const workName = ({ id, group, tenant, tasks, address, ports, stays_because: stays }) => [
  link(id),
  el("small.soft.block", group, tenant && `, of tenant ${tenant}`, tasks > 1 && `, ${count(tasks, "task")}`),
  address && ports && el("small.block", endpoints(address, ports)),
  stays && el("small.block", `It is still here because ${stays}.`),
];

const LISTS = {
  waiting: ["Waiting", ["task or job", "why", ">for"], (work) => [workName(work), whyWaiting(work.reason), since(work.since)]],
  running: ["Running", ["task or job", "on", ">for"], (work) => [workName(work), work.host && link(work.host), since(work.since)]],
  hosts: ["Hosts", ["host", "state", ">tasks"], (host) => [link(host.id), host.state, number(host.tasks)]],
  groups: ["Groups", ["group", ">running", ">waiting"], ({ status: g }) => [groupLink(g.group), number(g.running), number(g.waiting)]],
  defaults: ["Default quotas", ["quota", "for each group"], (quota) => [groupLink(quota.path), limits(quota)]],
  labels: ["Labels", ["label", ">hosts"], ({ label, value, hosts }) => [labelLink(label, value), number(hosts)]],
  failures: ["Failures, the latest first", ["task or job", "how"], failureRow],
};

function listed(kind, { rows, more, count: all }) {
  const [title, headers, row] = LISTS[kind];
  const longer = rowsWanted() < MOST_ROWS ? linkTo({ ...view(), rows: rowsWanted() * 4 }, "Show more")
    : "Narrow the search, or use allotd list.";
  return rows.length > 0 && [
    el("h3", title),
    table(headers, rows.map(row)),
    more && el("p.soft", `These are the first ${number(rows.length)}${all ? ` of ${number(all)}` : ""}. `, longer),
  ];
}

async function lists(kinds, query, ifEmpty) {
  const answers = await Promise.all(kinds.map((kind) => ask(kind, { ...query, most: rowsWanted() })));
  const parts = kinds.map((kind, index) => listed(kind, answers[index])).filter(Boolean);
  return parts.length ? parts : ifEmpty && el("p.soft", ifEmpty);
}

async function search(find) {
  const nothing = "No live or lately failed work, and no host, label or group, has this in its name.";
  const kinds = ["groups", "defaults", "labels", "waiting", "running", "failures", "hosts"];
  return [heading(`Names with “${find}”`), await lists(kinds, { find }, nothing)];
}

async function lookUp(id) {
  const { work, outcome, tenant, obstacles, host, rental, departures: left } = await ask("lookup", { id });
  if (!work && !host && !rental && !left.rows.length) return search(id);
  return [
    work && [workDetails(work, outcome, tenant, obstacles), await lists(["failures"], { id })],
    host && [hostDetails(host, rental), await lists(["running"], { host: id }, host.stopping_count ? "Nothing else runs on it." : "Nothing runs on it.")],
    !host && rental && bootingDetails(id, rental),
    !host && left.rows.length > 0 && [heading(id, "removed"), el("p.soft", "A host that is no longer in the pool.")],
    departures(left, host?.state === "down" || host?.state === "draining"),
    el("p", el("small", linkTo({ find: id }, "Find other names that contain this one"))),
  ];
}

async function group(path) {
  const [family, quotas] = await Promise.all([ask("groups", { group: path, most: rowsWanted() }), ask("quotas", { group: path })]);
  const own = family.rows.find((row) => row.status.group === path);
  if (!own) {
    const idle = quotas.length ? "This group has no live work." : "This group has no quota and no live work.";
    return [heading(path), !isDefault(path) && el("p.soft", idle), quotas.map(quotaLine), await lists(["failures"], { group: path })];
  }
  return [
    heading(path),
    groupDetails(own),
    quotas.map(quotaLine),
    listed("groups", { ...family, rows: family.rows.filter((row) => row !== own) }),
    await lists(["waiting", "running"], { group: path }, "It has no live work."),
    await lists(["failures"], { group: path }),
  ];
}

async function failuresOfTheDay(reason, exit) {
  const from = 60 * Math.floor((now() - DAY) / 60); // to the minute, so that browsers share a reading
  const found = await ask("failures", { reason, ...(exit && { exit }), since: from, most: rowsWanted() });
  return [
    heading(reason ? whyFailed(reason, exit || null) : "Recent failures"),
    el("p.soft", `${count(found.count, "failure")} since ${moment(Math.max(from, found.whole_from))}.`,
      " The command allotd list --state failed has earlier ones."),
    listed("failures", found),
  ];
}

async function content({ id, find, group: path, reason, state, failures, exit, hosts, label = "", value = "" }) {
  if (id) return lookUp(id);
  if (find) return search(find);
  if (path) return group(path);
  if (reason) return [heading(whyWaiting(reason)), await lists(["waiting"], { reason }, "Nothing waits for this reason.")];
  if (state === "waiting" || state === "running") return [heading("Work"), await lists([state], {}, `Nothing is ${state}.`)];
  if (failures !== undefined) return failuresOfTheDay(failures, exit);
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
