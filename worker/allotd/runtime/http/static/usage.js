// What each team used on each of the last days, as stacked bars.

import { ask, latestOnly } from "./api.js";
import { chosen, remember } from "./choices.js";
import { byId, el, groupLink, offer, styled, update } from "./elements.js";
import { amountHours } from "./words.js";

const DAY_MS = 86400 * 1000;
const select = byId("usage-resource");
let usage = null;
let openDay = null; // the one whose figures are shown

const sum = (values) => values.reduce((total, value) => total + value, 0);
const colour = ({ group }, index) => ({ background: `var(--team-${group ? index : "others"})` });
const dayName = (day, parts) => new Date(day * DAY_MS).toLocaleDateString("en-GB", { ...parts, timeZone: "UTC" });
const fullName = (day) => dayName(day, { weekday: "short", day: "numeric", month: "short" });

function chart({ resource, days, teams }) {
  const totals = days.map((_, index) => sum(teams.map((team) => team.seconds[index])));
  const most = Math.max(...totals);
  const column = (day, index) => {
    const used = teams.filter((team) => team.seconds[index]);
    const figures = used.map((team) => `${team.group ?? "others"}: ${amountHours(resource, team.seconds[index])}`);
    const title = [fullName(day), ...figures].join("\n");
    const piece = (team, rank) => styled(el("i"), { ...colour(team, rank), height: `${(100 * team.seconds[index]) / most}%` });
    const button = el("button", el("span.stack", teams.map(piece)), el("small.soft", dayName(day, { day: "numeric" })));
    return Object.assign(button, { title, value: day, ariaLabel: title, ariaPressed: day === openDay });
  };
  const open = days.indexOf(openDay);
  const key = (team, rank) => el("span", styled(el("i"), colour(team, rank)), team.group ? groupLink(team.group) : "others",
    ` ${amountHours(resource, open < 0 ? sum(team.seconds) : team.seconds[open])}`);
  return [
    el("small.soft", `The tallest bar is ${amountHours(resource, most)}. Days are in UTC, and the last is today so far.`),
    el("div.days", days.map(column)),
    el("div.legend", el("b", open < 0 ? "All of these days" : fullName(openDay)), teams.map(key)),
  ];
}

const show = () => update(byId("usage"), usage.teams.length ? chart(usage) : el("p.soft", "Nothing has run in these days."));

export const refreshUsage = latestOnly(
  () => ask("usage", { resource: chosen(select.id)[select.id] ?? "" }),
  (answer) => {
    usage = answer;
    offer(select, usage.resources, usage.resource);
    select.parentElement.hidden = !usage.resources.length;
    show();
  },
);

remember(select, refreshUsage);
byId("usage").onclick = ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  openDay = Number(button.value) === openDay ? null : Number(button.value);
  show();
};
