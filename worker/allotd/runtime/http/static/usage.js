// What each team used on each of the last days, as stacked bars.

import { ask, latestOnly } from "./api.js";
import { byId, el, groupLink, offer, styled, update } from "./elements.js";
import { amountHours } from "./words.js";

const DAY_MS = 86400 * 1000;
const select = byId("usage-resource");

const sum = (values) => values.reduce((total, value) => total + value, 0);
const colour = ({ group }, index) => ({ background: `var(--team-${group ? index : "others"})` });
const dayName = (day, parts) => new Date(day * DAY_MS).toLocaleDateString("en-GB", { ...parts, timeZone: "UTC" });

function chart({ resource, days, teams }) {
  const totals = days.map((_, index) => sum(teams.map((team) => team.seconds[index])));
  const most = Math.max(...totals);
  const column = (day, index) => {
    const used = teams.filter((team) => team.seconds[index]);
    const figures = used.map((team) => `${team.group ?? "others"}: ${amountHours(resource, team.seconds[index])}`);
    const title = [dayName(day, { weekday: "short", day: "numeric", month: "short" }), ...figures].join("\n");
    const piece = (team, rank) => styled(el("i"), { ...colour(team, rank), height: `${(100 * team.seconds[index]) / most}%` });
    const stack = Object.assign(el("div.stack", teams.map(piece)), { title, role: "img", ariaLabel: title });
    return el("div", stack, el("small.soft", dayName(day, { day: "numeric" })));
  };
  const key = (team, rank) => el("span", styled(el("i"), colour(team, rank)), team.group ? groupLink(team.group) : "others",
    ` ${amountHours(resource, sum(team.seconds))}`);
  return [
    el("small.soft", `The tallest bar is ${amountHours(resource, most)}. Days are in UTC, and the last is today so far.`),
    el("div.days", days.map(column)),
    el("div.legend", teams.map(key)),
  ];
}

export const refreshUsage = latestOnly(
  () => ask("usage", { resource: select.dataset.chosen ?? "" }),
  (usage) => {
    offer(select, usage.resources, usage.resource);
    select.parentElement.hidden = !usage.resources.length;
    update(byId("usage"), usage.teams.length ? chart(usage) : el("p.soft", "Nothing has run in these days."));
  },
);

select.onchange = () => {
  select.dataset.chosen = select.value;
  refreshUsage().catch(() => {}); // the next refresh says what is wrong
};
