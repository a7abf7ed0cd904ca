// The pool's totals, and why work waits.

import { bar, byId, el, joined, linkTo, update } from "./elements.js";
import { number, partOf, whyWaiting } from "./words.js";
import { leads } from "./worker.js";

export function showTotals({ hosts, running, waiting, capacity, used }) {
  const tile = (name, figure, ...rest) => el("div.tile", el("span.soft", name), el("b", figure), rest);
  const all = Object.values(hosts).reduce((sum, some) => sum + some, 0);
  const states = Object.entries(hosts).filter(([, some]) => some);
  const stateLinks = states.map(([state, some]) => linkTo({ hosts: state }, `${number(some)} ${state}`));
  update(
    byId("totals"),
    tile("hosts", linkTo({ hosts: "" }, number(all)), el("span.soft", joined(stateLinks))),
    tile("tasks running", linkTo({ state: "running" }, number(running))),
    tile("tasks waiting", linkTo({ state: "waiting" }, number(waiting))),
    Object.entries(capacity).map(([name, most]) => {
      const detail = el("span.soft", partOf(name, used[name], most));
      return tile(`${name} in use`, `${Math.round((100 * used[name]) / most)}%`, bar(used[name], most), detail);
    }),
  );
}

export function showReasons(reasons) {
  const rows = reasons.map(([reason, tasks]) => {
    const heading = el("div.spread", el("span", whyWaiting(reason)), el("b", number(tasks)));
    return el("div.entry", linkTo({ reason }, heading, bar(tasks, reasons[0][1]), el("small.soft", reason)));
  });
  if (!rows.length) rows.push(el("p.soft", "Nothing waits."));
  else if (!leads()) rows.push(el("p.soft", "A standby knows only the reasons that were last announced."));
  update(byId("reasons"), rows);
}
