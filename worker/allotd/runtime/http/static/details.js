// One task, job or host, in full.

import { el, groupLink, joined, labelLink, link, linkTo, table } from "./elements.js";
import { rentalDetails } from "./rentals.js";
import { amounts, count, endpoints, moment, number, partOf, quantity, since, span, whyBlocked, whyEvicted, whyFailed, whyWaiting, within } from "./words.js";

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
  const caveat = named && place > 1 && ", unless work that is ahead in the queue takes the room";
  return el("p", el("b", "What would help: "), what, caveat, ".", group && [" Did you mean ", groupLink(group), "?"]);
}

function estimate({ message, start, not_before: notBefore }) {
  if (start !== undefined) return el("p", el("b", `Estimated start: ${moment(start)}`), `, ${message}. This is no promise.`);
  return el("p", `No start can be estimated: ${message}.`, notBefore !== undefined && ` It is not expected before ${moment(notBefore)}.`);
}

function renting({ message, hosts, until }) {
  const onTheirWay = hosts && [`${count(hosts.length, "host")} booting for it: `, joined(hosts.slice(0, MOST_NAMED).map(link))];
  return el("p", el("b", "Renting: "), hosts?.length <= MOST_NAMED ? onTheirWay : message, ".", until && ` The pause ends at ${moment(until)}.`);
}

function priorityHold({ hosts, quotas }) {
  const kept = [...hosts.slice(0, MOST_NAMED).map(link), ...quotas.map((path) => ["the quota of ", groupLink(path)])];
  return el("p", "Its group's work of lower priority may not put it off", kept.length > 0 && [" on ", joined(kept)],
    hosts.length > MOST_NAMED && " and other hosts", ".");
}

function waiting(work, obstacles) {
  const { id, reason, message, place, line, quota, hosts, deadline, held_hosts: held, held_quotas: heldQuotas } = work.waiting;
  const promiseSaysMore = work.starts_by && !(work.waiting.estimate?.start < work.starts_by);
  const causes = Object.entries(hosts?.blocked ?? {});
  const limit = ({ group, resource, asked, used, limit: most }) => [
    [groupLink(group), ` ${resource}`], quantity(resource, asked), partOf(resource, used, most),
  ];
  return [
    work.array && el("h3", "Its next task, ", link(id)),
    el("p", el("b", whyWaiting(reason)), " ", el("small", linkTo({ reason }, reason)), el("small.soft.block", message)),
    work.waiting.requires && el("p", `It requires ${work.waiting.requires.join("; ")}.`),
    work.waiting.gives_way_to && el("p", "It gives way to ", joined(work.waiting.gives_way_to.slice(0, MOST_NAMED).map(link)), "."),
    work.waiting.priority_hold && priorityHold(work.waiting.priority_hold),
    work.waiting.renting && renting(work.waiting.renting),
    work.waiting.remedy && remedy(work.waiting.remedy, place),
    work.after_any && el("p", joined(work.after_any.slice(0, MOST_NAMED).map(link)), " need only end, in any way."),
    work.starts_by && el("p", el("b", `It will start by ${moment(work.starts_by)}`), `, within ${within(work.starts_by)}.`),
    work.waiting.estimate && !promiseSaysMore && estimate(work.waiting.estimate),
    el("p.soft", `It has waited for ${since(work.waiting.since)}`,
      place && `, and is number ${number(place)} of ${number(line)} in its group's queue`, ".",
      id !== work.id && !work.array && [" It starts together with ", link(id), "."],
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
  const { address, ports, gpus, limit_ends: limitEnds } = attemptNow;
  return [
    el("p", "On ", link(host), ` for ${since(start)}`, attempt > 1 && `, attempt ${attempt}`, "."),
    address && el("p", "Its address is ", el("b", endpoints(address, ports)), "."),
    !address && ports && el("p", `Its ports there: ${ports.join(", ")}.`),
    gpus && el("p", `It has ${gpus.length > 1 ? "GPUs" : "GPU"} ${gpus.join(", ")} of that host.`),
    limitEnds && !waitsFor && !answerBy && el("p", `Its time limit ends it at ${moment(limitEnds)}.`),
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

function part({ name, running: runs, waiting: waits, hosts, not_begun: notBegun, first, address, ports }) {
  const listed = Object.values(hosts).reduce((sum, tasks) => sum + tasks, 0);
  const where = [joined(Object.keys(hosts).map(link)), listed < runs && ` and ${number(runs - listed)} on other hosts`];
  const held = Object.entries(notBegun).map(([id, what]) => el("small.block", link(id), ` has not begun: it waits for ${what}.`));
  const reached = address && el("small.block", link(first), ` is at ${endpoints(address, ports)}.`);
  return [[name, el("small.block", where), reached, held], number(runs), number(waits)];
}

function array({ tasks, size, at_once: atOnce, to_come: toCome }) {
  const row = ([state, { count: some, indexes }]) => [state, indexes.replaceAll(",", ", "), number(some)];
  return [
    size && el("p", `It has ${count(size, "task")}`, atOnce && `, of which ${number(atOnce)} may run at once`, "."),
    toCome && el("p", `It cannot end until the pool has ${count(toCome, "more task")} of it.`),
    table(["state", "indexes", ">tasks"], Object.entries(tasks).map(row)),
  ];
}

export function workDetails(work, outcome, tenant, obstacles) {
  if (work.state === "ended") {
    return [
      heading(work.id, outcome?.toLowerCase() ?? "ended"),
      el("p.soft", "The command allotd explain has its whole history."),
      work.array && array(work.array),
      stopping(work.stopping),
    ];
  }
  return [
    heading(work.id, work.state),
    el("p.soft", `${work.array ? "An" : "A"} ${work.preemptible ? "preemptible " : ""}${work.kind} of `, groupLink(work.group),
      work.job && [" in ", link(work.job)], ` that asks for ${amounts(work.resources)}`, work.array && " in all", ".",
      work.priority ? ` Its priority is ${number(work.priority)}.` : null,
      tenant && ` It belongs to tenant ${tenant}.`),
    work.parts && table(["tasks", ">running", ">waiting"], work.parts.map(part)),
    work.array && array(work.array),
    work.running && running(work.running),
    work.waiting && waiting(work, obstacles),
    retries(work),
    stopping(work.stopping),
  ];
}

export const bootingDetails = (id, rental) => [heading(id, "booting"), rentalDetails(rental), el("p.soft", "It gets no work until it registers.")];

export function hostDetails(host, rental) {
  const { id, labels, taints, reserved_for: owner, capacity, used } = host;
  const labelled = Object.entries(labels).filter(([name]) => name !== "host");
  const amount = (name) => el(used[name] > capacity[name] ? "span.over" : "span", partOf(name, used[name], capacity[name]));
  return [
    heading(id, host.state),
    el("p.soft", "A host", labelled.length > 0 && [" with ", joined(labelled.map(([name, value]) => labelLink(name, value)))], ".",
      taints.length > 0 && ` Its taints are ${taints.join(", ")}.`, owner && [" It is reserved for ", groupLink(owner), "."]),
    rental && rentalDetails(rental),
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

export function departures({ rows, more, whole_from: wholeFrom }, isEmptied) {
  const why = ({ reason, exit }) => (exit === null ? whyEvicted(reason) : whyFailed(reason, exit).toLowerCase());
  const row = (left) => [
    [link(left.id), el("small.soft.block", `${moment(left.time)}, ${why(left)}`, left.by && [": ", link(left.by)])],
    left.next_host ? ["to ", link(left.next_host)] : left.now === "waiting" ? "waits" : left.now?.toLowerCase() ?? "ended",
  ];
  if (!rows.length && !isEmptied) return [];
  const none = wholeFrom ? `Nothing has been evicted from it since ${moment(wholeFrom)}.` : "Nothing has been evicted from it.";
  return [
    el("h3", "What left it"),
    rows.length ? table(["task, and why", "where it went"], rows.map(row)) : el("p", none),
    more && el("p.soft", el("small", `These are the latest ${number(rows.length)}.`)),
    wholeFrom > 0 && el("p.soft", el("small", `The pool no longer has all from before ${moment(wholeFrom)}. For those, use allotd explain.`)),
  ];
}
