// Attempts that failed, and work that failed for good: how many of each kind, and each one.

import { bar, byId, el, link, linkTo, update } from "./elements.js";
import { count, moment, number, whyFailed } from "./words.js";

export function showFailures({ count: all, kinds, since, is_whole: isWhole }) {
  const period = isWhole ? "in the last 24 hours" : `since ${moment(since)}`;
  const row = ({ reason, exit, count: some }) => {
    const heading = el("div.spread", el("span", whyFailed(reason, exit)), el("b", number(some)));
    return el("div.entry", linkTo({ failures: reason, ...(exit !== null && { exit }) }, heading, bar(some, kinds[0].count)));
  };
  update(
    byId("failures"),
    el("p.soft", all ? linkTo({ failures: "" }, count(all, "failure")) : "Nothing has failed", ` ${period}.`),
    kinds.map(row),
  );
}

export function failureRow({ id, time, reason, group, host, attempt, exit, cause, is_final: isFinal }) {
  const where = host && [`, attempt ${attempt} on `, link(host)];
  return [
    [link(id), el("small.soft.block", `${group}, ${moment(time)}`, where)],
    [whyFailed(reason, exit), cause && el("small.block", cause), isFinal && el("small.soft.block", "It is not tried again.")],
  ];
}
