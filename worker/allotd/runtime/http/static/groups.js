// Each group's use, against its guarantee and its ceiling.

import { bar, byId, el, number, quantity, table } from "./parts.js";

const USUAL_COLUMNS = 3;
const MOST_COLUMNS = 6;

function meter(group, resource, capacity) {
  const [used, guarantee, ceiling] = [group.used[resource] ?? 0, group.guaranteed[resource], group.max[resource]];
  const figure = (value) => quantity(resource, value);
  const most = Math.max(used, guarantee ?? 0, ceiling ?? capacity ?? 0);
  const words = [figure(used), ceiling !== undefined && `of ${figure(ceiling)}`].filter(Boolean).join(" ");
  const cell = el("div", bar(used, most, { guarantee, ceiling }), el("small.soft", words));
  const limits = [
    guarantee === undefined ? "no guarantee" : `${figure(guarantee)} guaranteed`,
    ceiling === undefined ? "no ceiling" : `at most ${figure(ceiling)}`,
  ];
  return Object.assign(cell, { title: `${figure(used)} in use; ${limits.join("; ")}` });
}

function name(group) {
  const last = group.group.lastIndexOf("/") + 1;
  return [el("span.soft", group.group.slice(0, last)), group.group.slice(last), !group.covered && el("small.soft", " no quota")];
}

export function showGroups({ groups, group_count: all, capacity }) {
  const limited = groups.flatMap((group) => [...Object.keys(group.max), ...Object.keys(group.guaranteed)]);
  const resources = [...new Set([...Object.keys(capacity).slice(0, USUAL_COLUMNS), ...limited])].slice(0, MOST_COLUMNS);
  const rows = groups.map((group) => [
    name(group),
    ...resources.map((resource) => meter(group, resource, capacity[resource])),
    number(group.running),
    number(group.waiting),
  ]);
  const headers = ["group", ...resources.map((resource) => ` ${resource}`), ">running", ">waiting"];
  byId("groups").replaceChildren(
    rows.length ? table(headers, rows) : el("p.soft", "No group has a quota or any work."),
    all > rows.length ? el("p.soft", el("small", `${number(rows.length)} of ${number(all)} groups; allotd status lists all.`)) : "",
  );
}
