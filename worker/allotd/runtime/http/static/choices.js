// What was chosen in the menus. The address keeps it, so that it outlasts a reload and goes with a link.

/** Those of these that have been chosen, by name. */
export function chosen(...names) {
  return Object.fromEntries([...new URLSearchParams(location.search)].filter(([name]) => names.includes(name)));
}

/** Keep a <select>'s value under its id. If `refresh` fails, the next one says what is wrong. */
export function remember(select, refresh) {
  select.onchange = () => {
    const choices = new URLSearchParams(location.search);
    choices.set(select.id, select.value);
    history.replaceState(null, "", `?${choices}${location.hash}`);
    refresh().catch(() => {});
  };
}
