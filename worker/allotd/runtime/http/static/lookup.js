// The task, job or host that the address names after its #.

import { ago, amounts, ask, byId, count, el, joined, link, number, quantity, table } from "./parts.js";

const MOST_CAUSES = 6;
const wanted = () => new URLSearchParams(location.hash.slice(1)).get("id");
const heading = (id, state) => el("div.heading", el("h2", id), el(`span.badge.${state}`, state));
let shown = null;

function waiting(work) {
  const { id, reason, message, since, place, line, quota, hosts, closest, held_hosts: held } = work.waiting;
  const causes = Object.entries(hosts?.blocked ?? {}).slice(0, MOST_CAUSES);
  const [near] = closest ?? [];
  const lacks = near && (Object.keys(near.short).length ? `short of ${amounts(near.short)}` : near.causes.join(", "));
  return [
    el("p", el("b", reason), el("br"), message),
    el("p.soft", `Waiting for ${ago(since)}`, place ? `; number ${number(place)} of ${number(line)} in line` : null,
      id !== work.id && ["; it starts with ", link(id)], "."),
    quota?.length > 0 && table(
      ["limit", ">asked", ">used", ">of"],
      quota.map((q) => [`${q.group} ${q.resource}`, ...[q.asked, q.used, q.limit].map((n) => quantity(q.resource, n))]),
    ),
    causes.length > 0 && table(
      ["cause", ">hosts", ">as the only cause"],
      causes.map(([cause, blocked]) => [cause, number(blocked), number(hosts.only[cause] ?? 0)]),
    ),
    near && el("p", "Closest: ", link(near.host), lacks && `, ${lacks}`),
    held?.length > 0 && el("p", "Held for it: ", joined(held.map(link))),
  ];
}

function running({ host, since, attempt, why }) {
  return [
    el("p", "On ", link(host), ` for ${ago(since)}`, attempt > 1 && `, attempt ${attempt}`, "."),
    el("p.soft", `As things stand, ${why.message}.`),
  ];
}

function work(found) {
  if (found.state === "ended") {
    return [heading(found.id, "ended"), el("p.soft", "allotd explain shows what became of it.")];
  }
  const parts = found.parts?.map((part) => [part.name, number(part.running), number(part.waiting)]);
  return [
    heading(found.id, found.state),
    el("p.soft", `A ${found.preemptible ? "preemptible " : ""}${found.kind} of ${found.group}`,
      found.job && [" in ", link(found.job)], `; asks for ${amounts(found.resources)}.`),
    parts && table(["tasks", ">running", ">waiting"], parts),
    found.running && running(found.running),
    found.waiting && waiting(found),
  ];
}

function host({ id, state, labels, taints, reserved_for: owner, capacity, used, task_count: all, tasks }) {
  const traits = [
    ...Object.entries(labels).map(([name, value]) => `${name}=${value}`),
    ...taints.map((taint) => `taint ${taint}`),
    ...(owner ? [`reserved for ${owner}`] : []),
  ];
  const rows = Object.keys(capacity).map((name) => [name, quantity(name, used[name]), quantity(name, capacity[name])]);
  return [
    heading(id, state),
    el("p.soft", ["A host", ...traits].join("; "), "."),
    table(["resource", ">used", ">of"], rows),
    el("p", count(all, "task"), all > 0 && ": ", joined(tasks.map(link)), all > tasks.length && ", …"),
  ];
}

function show(id, content) {
  const close = Object.assign(el("button", "×"), { id: "close", ariaLabel: "Close", onclick: () => (location.hash = "") });
  const fresh = el("div", close, content);
  // Left alone if nothing changed, so that a selection lasts and a screen reader does not repeat it.
  if (id === wanted() && !fresh.isEqualNode(shown)) byId("found").replaceChildren((shown = fresh));
}

export async function refreshLookup() {
  const id = wanted();
  byId("found").hidden = !id;
  if (!id) return;
  try {
    const found = await ask("lookup", { id });
    const nothing = [el("h2", id), el("p.soft", "The pool knows no task, job or host with this id.")];
    show(id, found.work || found.host ? [found.work && work(found.work), found.host && host(found.host)] : nothing);
  } catch (error) {
    show(id, [el("h2", id), el("p.soft", `Not looked up: ${error.message}.`)]);
  }
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  const { value } = byId("id");
  if (value.trim() === wanted()) refreshLookup();
  else location.hash = new URLSearchParams({ id: value.trim() });
};
addEventListener("hashchange", () => {
  byId("id").value = wanted() ?? "";
  refreshLookup();
});
byId("id").value = wanted() ?? "";
