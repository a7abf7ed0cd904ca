// The work that room is being held for, and when it will start.

import { bar, byId, el, groupLink, link, update } from "./elements.js";
import { count, moment, now, number, within } from "./words.js";

export function showHolds({ rows, more }) {
  const furthest = Math.max(...rows.map((hold) => hold.starts_by ?? 0)) - now();
  const row = ({ id, group, hosts, quota, starts_by: start }) => el(
    "div.entry",
    el("div.spread", link(id), el("b", start ? `by ${moment(start)}` : "no time known")),
    start && bar(Math.max(0, start - now()), furthest),
    el("small.soft", start ? `Within ${within(start)}. ` : "Work in its way has no time limit. ",
      `Holding ${[hosts && count(hosts, "host"), quota && "quota"].filter(Boolean).join(" and ") || "room"} for `, groupLink(group), "."),
  );
  update(
    byId("holds"),
    rows.length ? rows.map(row) : el("p.soft", "No room is being held for waiting work."),
    more && el("p.soft", `These are the ${number(rows.length)} that start soonest.`),
  );
}
