// Keeps the page current while it is in view.

import { showGroups } from "./groups.js";
import { refreshMap } from "./heat.js";
import { refreshLookup } from "./lookup.js";
import { ago, ask, bar, byId, count, el, number, quantity } from "./parts.js";

const REFRESH_MS = 5000;
const MOST_RESOURCES = 5;
const MEANINGS = {
  NO_QUOTA: "No quota covers its group",
  QUOTA_TOO_SMALL: "The request alone is over a limit",
  NO_MATCHING_HOST: "No host passes on state, labels, taints and reservation",
  NO_HOST_LARGE_ENOUGH: "It would fit no matching host, even an empty one",
  QUOTA_EXCEEDED: "With what its group runs, it is over a limit",
  INSUFFICIENT_RESOURCES: "There is no room now",
  RULES_UNSATISFIED: "There is room, but not where its rules allow",
  HELD_FOR_OTHERS: "The room is spare, held, or guaranteed to another group",
  SEARCH_LIMIT: "The search ended without an answer",
  UNDECIDED: "No round has tried it yet",
};

function showWorker({ pool, role, leader, lag, version, totals }) {
  document.title = `${pool} · allotd`;
  byId("pool").textContent = pool;
  Object.assign(byId("role"), { textContent: role, className: `badge ${role}` });
  byId("worker").textContent = [
    role !== "leader" && (leader ? `${leader} leads` : "nobody leads"),
    totals.round && `round ${number(totals.round)}, ${ago(totals.time)} ago`,
    lag ? `${count(lag, role === "leader" ? "message" : "record")} behind` : "caught up",
    `version ${version}`,
  ].filter(Boolean).join(" · ");
}

function showTotals({ hosts, running, waiting, capacity, used }) {
  const tile = (name, figure, ...rest) => el("div.tile", el("span.soft", name), el("b", figure), rest);
  const all = Object.values(hosts).reduce((sum, some) => sum + some, 0);
  byId("totals").replaceChildren(
    tile("hosts", number(all), el("span.soft", `${number(hosts.ready)} ready, ${number(hosts.down)} down`)),
    tile("tasks running", number(running)),
    tile("tasks waiting", number(waiting)),
    ...Object.entries(capacity).slice(0, MOST_RESOURCES).map(([name, most]) => {
      const detail = el("span.soft", `${quantity(name, used[name])} of ${quantity(name, most)}`);
      return tile(`${name} in use`, `${Math.round((100 * used[name]) / most)}%`, bar(used[name], most), detail);
    }),
  );
}

function showReasons({ reasons, role }) {
  const rows = reasons.map(([reason, tasks]) => {
    const heading = el("div", el("span", reason), el("b", number(tasks)));
    return el("div.reason", heading, bar(tasks, reasons[0][1]), el("small.soft", MEANINGS[reason]));
  });
  if (!rows.length) rows.push(el("p.soft", "Nothing waits."));
  else if (role !== "leader") rows.push(el("p.soft", "A standby knows only the reasons that were last announced."));
  byId("reasons").replaceChildren(...rows);
}

async function refresh() {
  try {
    if (document.hidden) return;
    const overview = await ask("overview");
    showWorker(overview);
    showTotals(overview.totals);
    showReasons(overview);
    showGroups(overview.totals);
    await refreshMap();
    await refreshLookup();
    byId("trouble").hidden = true;
  } catch (error) {
    Object.assign(byId("trouble"), { hidden: false, textContent: `Not up to date: ${error.message}. Trying again.` });
  } finally {
    setTimeout(refresh, document.hidden ? 500 : REFRESH_MS);
  }
}

refresh();
