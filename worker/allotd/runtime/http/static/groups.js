// Each group's use, against its guarantee and its ceiling.

import { ask, latestOnly } from "./api.js";
import { bar, byId, el, joined, link, linkTo, update } from "./elements.js";
import { defaultWords } from "./quotas.js";
import { amounts, count, number, partOf, percent, quantity } from "./words.js";

const USUAL_RESOURCES = 3;
const FIRST_ROWS = 20;
const MOST_ROWS = 1000;
let rowsWanted = FIRST_ROWS;
let summary = { capacity: Object.create(null), capacity_on_labels: Object.create(null), group_count: 0 };

function meter(group, resource) {
  const [used, guarantee, ceiling] = [group.used[resource] ?? 0, group.guaranteed[resource], group.max[resource]];
  const inThePool = summary.capacity[resource] ?? summary.capacity_on_labels[resource] ?? 0;
  const most = Math.max(used, guarantee ?? 0, ceiling ?? inThePool);
  const figures = ceiling === undefined ? quantity(resource, used) : partOf(resource, used, ceiling);
  return el(
    "div.meter",
    el("small.spread", el("span.soft", resource), el("span", figures)),
    bar(used, most, { guarantee, ceiling }),
    used > ceiling && el("small.over", `${quantity(resource, used - ceiling)} over`),
    guarantee !== undefined && el("small.soft", `${quantity(resource, guarantee)} guaranteed`),
  );
}

/** The usual resources come first, so that they line up from group to group. */
function meters(group) {
  const usual = Object.keys(summary.capacity).slice(0, USUAL_RESOURCES);
  const used = Object.keys(group.used).filter((resource) => resource !== "tasks");
  const resources = new Set([...usual, ...Object.keys(group.max), ...Object.keys(group.guaranteed), ...used]);
  return el("div.meters", [...resources].map((resource) => meter(group, resource)));
}

function counts({ status: { group, running, waiting, covered }, quota, has_default: hasDefault }) {
  const work = `${number(running)} running, ${number(waiting)} waiting`;
  if (!covered) return `${work}; ${hasDefault ? `its subgroups have the quota ${group}/*` : "no quota covers it"}`;
  return quota && quota !== group ? `${work}; under the quota ${quota}` : work;
}

const shares = (group) => `share ${percent(group.share)}, remembered ${percent(group.remembered_share)}`;
const keptWords = (kept) => `Kept for it: ${amounts(kept.amounts)}, on ${count(kept.host_count, "host")}`;

function row(line) {
  const { status: group, kept } = line;
  const name = linkTo({ group: group.group }, el("b", group.group));
  return el(
    "div.group",
    el("div", name, el("small.soft", counts(line)), el("small.soft", shares(group))),
    el("div", meters(group), kept?.host_count > 0 && el("small.soft", `${keptWords(kept)}.`)),
  );
}

const defaultRow = (quota) => el("div.group", el("div", linkTo({ group: quota.path }, el("b", quota.path))), el("div", defaultWords(quota)));

export function groupDetails(line) {
  const { status: group, kept } = line;
  const { tasks, ...remembered } = group.remembered;
  const unnamed = kept && kept.host_count - kept.hosts.length;
  return [
    el("p.soft", `A group, with ${counts(line)}. Its tier is ${group.tier}, and its weight is ${number(group.weight)}.`),
    meters(group),
    el("p", `Its share of the pool is ${percent(group.share)} now. Its remembered share is ${percent(group.remembered_share)}`,
      Object.keys(remembered).length > 0 && `, from an average use of ${amounts(remembered)}`, "."),
    kept?.host_count > 0 && el("p", `${keptWords(kept)}: `, joined(kept.hosts.map(link)), unnamed > 0 && ` and ${number(unnamed)} more`, "."),
  ];
}

export const refreshGroups = latestOnly(
  () => Promise.all(["groups", "defaults"].map((list) => ask(list, { find: byId("group-filter").value.trim(), most: rowsWanted }))),
  ([{ rows, more }, defaults]) => {
    const filtered = byId("group-filter").value.trim();
    const shown = filtered ? `The ${number(rows.length)} busiest of the groups that match.`
      : `The ${number(rows.length)} busiest of ${number(summary.group_count)} groups. Type part of a name to find another.`;
    const none = filtered ? "No group's name contains this." : "No group has a quota or any work.";
    const isEmpty = !rows.length && !defaults.rows.length;
    update(byId("groups"), rows.map(row), defaults.rows.map(defaultRow), (more || isEmpty) && el("p.soft", more ? shown : none));
    byId("more-groups").hidden = !(more || defaults.more) || rowsWanted === MOST_ROWS;
  },
);

export const scaleGroupsTo = (poolSummary) => (summary = poolSummary);

// If these fail, the next refresh says what is wrong.
byId("group-filter").oninput = () => refreshGroups().catch(() => {});
byId("more-groups").onclick = () => {
  rowsWanted = Math.min(MOST_ROWS, rowsWanted * 4);
  refreshGroups().catch(() => {});
};
