// The tenants, with how far behind each one's topic is and what is wrong with it.

import { byId, el, groupLink, update } from "./elements.js";
import { count, number, span } from "./words.js";

function row({ id, group, user, topics }) {
  const { lag, stalled_seconds: stalled, trouble, events_trouble: eventsTrouble } = topics ?? {};
  const troubles = [trouble, eventsTrouble, stalled && `An open transaction has held its messages back for ${span(stalled)}.`];
  return el(
    "div.entry",
    el("div.spread", el("b", id), topics && el("span", lag ? `${count(lag, "message")} behind` : "caught up")),
    el("small.soft", "It uses ", groupLink(group), user && `, and its tasks run as ${user}`, "."),
    troubles.map((words) => words && el("small.over.block", words)),
  );
}

export function showTenants({ rows, more }) {
  byId("tenant-section").hidden = !rows.length;
  update(
    byId("tenants"),
    rows.map(row),
    more && el("p.soft", `These are the ${number(rows.length)} that fare worst. The command allotd status --json has them all.`),
  );
}
