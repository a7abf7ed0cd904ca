// The hosts that are rented, by template, and what they cost.

import { byId, el, update } from "./elements.js";
import { count, moment, number, since } from "./words.js";

const MOST_NAMED = 4;

function row({ id, max, hosts, idle, booting, hourly_cost: cost, failures, paused_until: pausedUntil, mismatch }) {
  const figures = [count(hosts, "host"), idle && `${number(idle)} of them idle`, booting && `${number(booting)} booting`];
  const troubles = [
    failures && `${count(failures, "failure")} in a row.${pausedUntil ? ` It is paused until ${moment(pausedUntil)}.` : ""}`,
    mismatch && `${mismatch}.`,
  ];
  return el(
    "div.entry",
    el("div.spread", el("b", id), el("span", `${number(cost)} an hour`)),
    el("small.soft", figures.filter(Boolean).join(", "), max === null ? ". It has been deleted." : `. Its max is ${number(max)}.`),
    troubles.filter(Boolean).map((words) => el("small.over.block", words)),
  );
}

function unstopped({ unstopped: all, unstopped_since: oldest, first_unstopped: ids }) {
  const named = ids.slice(0, MOST_NAMED).join(", ") + (all > MOST_NAMED ? ` and ${number(all - MOST_NAMED)} more` : "");
  return el("p", `Given back up to ${since(oldest)} ago, and not known to be stopped: ${named}.`);
}

export function showRentals(rented, { rows, more }) {
  byId("rental-section").hidden = !rented;
  if (!rented) return;
  update(
    byId("rentals"),
    el("p", `${count(rented.hosts, "host")} rented and ${number(rented.booting)} booting, for `, el("b", `${number(rented.hourly_cost)} an hour`), "."),
    rented.unstopped > 0 && unstopped(rented),
    rows.map(row),
    more && el("p.soft", "The command allotd status --json has the other templates."),
  );
}

export function rentalDetails({ template, hourly_cost: cost, wanted_at: wantedAt }) {
  return el("p", `It was rented from the template ${template} ${since(wantedAt)} ago, at ${number(cost)} an hour.`);
}
