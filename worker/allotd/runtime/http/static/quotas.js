// Quotas in words, for those that no group's bars show.

import { el, groupLink } from "./elements.js";
import { amounts, count, span } from "./words.js";

export const isDefault = (path) => path.split("/").at(-1) === "*";
const whoGets = (path) => (path === "*" ? "Each top-level group" : `Each subgroup of ${path.slice(0, -"/*".length)}`);

export function limits({ max, guaranteed, max_waiting: mostWaiting, time_limit: timeLimit }) {
  const all = [
    Object.keys(max).length > 0 && `at most ${amounts(max)}`,
    Object.keys(guaranteed).length > 0 && `${amounts(guaranteed)} guaranteed`,
    mostWaiting !== null && `at most ${count(mostWaiting, "waiting task")}`,
    timeLimit !== null && `a time limit of at most ${span(timeLimit)}`,
  ];
  return all.filter(Boolean).join("; ") || "no limits";
}

export const defaultWords = (quota) => `${whoGets(quota.path)} without a quota of its own has ${limits(quota)}.`;

export function quotaLine(quota) {
  return el("p", "Quota ", groupLink(quota.path), ": ", isDefault(quota.path) ? defaultWords(quota) : `${limits(quota)}.`);
}
