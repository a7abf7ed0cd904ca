// One task, job or host, in full.

import { el, groupLink, joined, link, linkTo, table } from "./elements.js";
import { amounts, count, moment, number, partOf, quantity, since, span, whyBlocked, whyEvicted, whyWaiting, within } from "./words.js";

const MOST_NAMED = 8;

export const heading = (title, state) => el("div.heading", el("h2", title), state && el(`span.badge.${state}`, state));

function closest({ host, causes, short, too_small: tooSmall }) {
  const others = causes.filter((cause) => !(cause.replace(/^resource:/, "") in short)).map(whyBlocked);
  const lacks = [Object.keys(short).length && `short of ${amounts(short)}`, tooSmall && "too small even when empty", ...others].filter(Boolean);
  return el("p", "The closest host is ", link(host), lacks.length > 0 && `: ${lacks.join("; ")}`, ".");
}

function inTheWay({ host, work, work_count: all, held_for: holder }) {
  const named = work.slice(0, MOST_NAMED).map(({ id }) => link(id));
  return [
    all > 0 && el("p", "In its way on ", link(host), ": ", joined(named), all > named.length && ` and ${number(all - named.length)} more`, "."),
    holder && el("p", link(host), " is held for ", link(holder), "."),
  ];
}

function remedy({ message, work, count: all, group }, place) {
  const named = work?.slice(0, MOST_NAMED).map(link);
  const what = named ? ["the end of ", joined(named), all > named.length && ` and ${number(all - named.length)} more`] : message;
  const caveat = named && place > 1 && ", unless work that is ahead in line takes the room";
  return el("p", el("b", "What would help: "), what, caveat, ".", group && [" Did you mean ", groupLink(group), "?"]);
}

function estimate({ message, start, not_before: notBefore }) {
  if (start !== undefined) return el("p", el("b", `Estimated start: ${moment(start)}`), `, ${message}. This is no promise.`);
  return el("p", `No start can be estimated: ${message}.`, notBefore !== undefined && ` It is not expected before ${moment(notBefore)}.`);
}

function waiting(work, obstacles) {
  const { id, reason, message, place, line, quota, hosts, deadline, held_hosts: held, held_quotas: heldQuotas } = work.waiting;
  const causes = Object.entries(hosts?.blocked ?? {});
  const limit = ({ group, resource, asked, used, limit: most }) => [
    [groupLink(group), ` ${resource}`], quantity(resource, asked), partOf(resource, used, most),
  ];
  return [
    el("p", el("b", whyWaiting(reason)), " ", el("small", linkTo({ reason }, reason)), el("small.soft.block", message)),
    work.waiting.gives_way_to && el("p", "It gives way to ", joined(work.waiting.gives_way_to.slice(0, MOST_NAMED).map(link)), "."),
    work.waiting.priority_hold && el("p", "Its group's work of lower priority may not put it off."),
    work.waiting.remedy && remedy(work.waiting.remedy, place),
    work.after_any && el("p", joined(work.after_any.slice(0, MOST_NAMED).map(link)), " need only end, in any way."),
    work.starts_by && el("p", el("b", `It will start by ${moment(work.starts_by)}`), `, within ${within(work.starts_by)}.`),
    work.waiting.estimate && estimate(work.waiting.estimate),
    el("p.soft", `It has waited for ${since(work.waiting.since)}`,
      place && `, and is number ${number(place)} of ${number(line)} in its group's line`, ".",
      id !== work.id && [" It starts together with ", link(id), "."],
      deadline && ` It fails at ${moment(deadline)} unless it has started.`),
    quota?.length > 0 && table(["ceiling", ">asks for", ">in use"], quota.map(limit)),
    causes.length > 0 && table(
      ["what stops a host", ">hosts", ">by this alone"],
      causes.map(([cause, blocked]) => [whyBlocked(cause), number(blocked), number(hosts.only[cause] ?? 0)]),
    ),
    work.waiting.closest?.slice(0, 1).map(closest),
    obstacles.slice(0, 1).map(inTheWay),
    held?.length > 0 && el("p", "The hosts held for it ", held.length > MOST_NAMED ? "include " : "are ",
      joined(held.slice(0, MOST_NAMED).map(link)), "."),
    heldQuotas?.length > 0 && el("p", "Quota is held for it in ", joined(heldQuotas.map(groupLink)), "."),
  ];
}

function running(attemptNow) {
  const { host, since: start, attempt, why, stays_because: stays } = attemptNow;
  const { begins_after: waitsFor, answer_by: answerBy, cut_grace: grace } = attemptNow;
  return [
    el("p", "On ", link(host), ` for ${since(start)}`, attempt > 1 && `, attempt ${attempt}`, "."),
    waitsFor && el("p", `It has not begun: it waits for ${waitsFor}. Neither a time limit nor its use runs meanwhile.`),
    answerBy && el("p", `It is at its time limit. Unless its executor says that it has ended, it fails by ${moment(answerBy)}.`),
    grace !== undefined && el("p", `A quota has cut its grace to ${span(grace)}.`),
    stays && el("p", `Its host is draining. It is still there because ${stays}.`),
    !stays && el("p.soft", `As things stand, ${why.message}.`),
  ];
}

function stopping(attempts = []) {
  const row = ({ id, attempt, host, until }) => [[link(id), el("small.soft.block", `attempt ${attempt}`)], link(host), within(until)];
  return attempts.length > 0 && [el("h3", "Stopping"), table(["task", "on", ">grace left"], attempts.map(row))];
}

function retries({ retries: tried, cannot_restart: cannotRestart }) {
  const failed = tried ? tried.failed + tried.host_faults : 0;
  return [
    failed > 0 && el("p", `${count(failed, "attempt")} failed, on `, joined(tried.failed_on.slice(0, MOST_NAMED).map(link)), ".",
      tried.host_faults > 0 && ` A host was to blame for ${number(tried.host_faults)}.`),
    cannotRestart && el("p", "This is its last attempt: a task of the gang has finished, and none restarts with one missing."),
    !cannotRestart && tried?.left !== undefined && el("p.soft", `Retries left: ${number(tried.left)}.`),
  ];
}

function part({ name, running: runs, waiting: waits, hosts, not_begun: notBegun }) {
  const listed = Object.values(hosts).reduce((sum, tasks) => sum + tasks, 0);
  const where = [joined(Object.keys(hosts).map(link)), listed < runs && ` and ${number(runs - listed)} on other hosts`];
  const held = Object.entries(notBegun).map(([id, what]) => el("small.block", link(id), ` has not begun: it waits for ${what}.`));
  return [[name, el("small.block", where), held], number(runs), number(waits)];
}

export function workDetails(work, tenant, obstacles) {
  if (work.state === "ended") {
    return [heading(work.id, "ended"), el("p.soft", "The command allotd explain shows how it ended."), stopping(work.stopping)];
  }
  return [
    heading(work.id, work.state),
    el("p.soft", `${work.array ? "An" : "A"} ${work.preemptible ? "preemptible " : ""}${work.kind} of `, groupLink(work.group),
      work.job && [" in ", link(work.job)], ` that asks for ${amounts(work.resources)}.`,
      tenant && ` It belongs to tenant ${tenant}.`),
    work.parts && table(["tasks", ">running", ">waiting"], work.parts.map(part)),
    work.array && table(["state", ">tasks"], Object.entries(work.array.tasks).map(([state, some]) => [state, number(some.count)])),
    work.running && running(work.running),
    work.waiting && waiting(work, obstacles),
    retries(work),
    stopping(work.stopping),
  ];
}

export function hostDetails(host) {
  const { id, labels, taints, reserved_for: owner, capacity, used } = host;
  const label = ([name, value]) => linkTo({ hosts: "", label: name, value }, `${name}=${value}`);
  const labelled = Object.entries(labels).filter(([name]) => name !== "host");
  const amount = (name) => el(used[name] > capacity[name] ? "span.over" : "span", partOf(name, used[name], capacity[name]));
  return [
    heading(id, host.state),
    el("p.soft", "A host", labelled.length > 0 && [" with ", joined(labelled.map(label))], ".",
      taints.length > 0 && ` Its taints are ${taints.join(", ")}.`, owner && [" It is reserved for ", groupLink(owner), "."]),
    host.lease_ran_out && el("p", "Its lease ran out: it has stopped sending heartbeats."),
    host.executor_left && el("p", "Its executor has stopped, so it takes no new work."),
    host.fault && el("p", `Its executor can run nothing, so it takes no new work: ${host.fault}`),
    host.probation_ends && el("p", host.fails_work ? "Work that runs well elsewhere keeps failing on it" : "It keeps losing its lease",
      `, so it takes no work until ${moment(host.probation_ends)}.`, host.fails_work && " The command allotd drain --undo ends that sooner."),
    host.doubt_ends && el("p", `Work has failed on it, so it is chosen last until ${moment(host.doubt_ends)}.`),
    host.down_at && el("p", `It goes down for maintenance at ${moment(host.down_at)}, and takes only work that ends before.`),
    host.held_for && el("p", "It is held for ", link(host.held_for), "."),
    Object.entries(host.kept_for).map(([group, kept]) => el("p", "It keeps ", amounts(kept), " for the guarantee of ", groupLink(group), ".")),
    host.bad_gpus.length > 0 && el("p", `These GPUs are marked as bad: ${host.bad_gpus.join(", ")}.`),
    table(["resource", ">in use"], Object.keys(capacity).map((name) => [name, amount(name)])),
    stopping(host.stopping),
    host.stopping_count > host.stopping.length && el("p.soft", `These are the last to go of ${number(host.stopping_count)}.`),
  ];
}

export function departures({ since: noted, latest, more }, isEmptied) {
  const row = ([{ id, time, reason, by, to }, state]) => [
    [link(id), el("small.soft.block", `${moment(time)}, ${whyEvicted(reason)}`, by && [": ", link(by)])],
    to ? ["to ", link(to)] : state === "waiting" ? "waits" : "ended",
  ];
  if (!latest.length && !isEmptied) return [];
  const watched = `This worker has kept watch since ${moment(noted)}. For earlier work, use allotd explain.`;
  return [
    el("h3", "What left it"),
    latest.length ? table(["task, and why", "where it went"], latest.map(row)) : el("p", "Nothing has been evicted."),
    el("p.soft", el("small", more ? `These are the latest ${number(latest.length)}.` : watched)),
  ];
}
