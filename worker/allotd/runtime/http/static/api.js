// Asking the worker.

const PATIENCE_MS = 30000;

/** Objects have no prototype, because users choose their keys: a resource may be named "constructor". */
export async function ask(path, query = {}, patience = PATIENCE_MS) {
  let response, text;
  try {
    // Not relative to the document, whose address may hold a password: fetch refuses such an address.
    const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
    response = await fetch(url, { signal: AbortSignal.timeout(patience) });
    text = await response.text();
  } catch {
    throw new Error("the worker does not answer");
  }
  if (!response.ok) throw new Error(text);
  return JSON.parse(text, (_, value) =>
    value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value,
  );
}

/** Makes a function that asks and then shows the answer, unless a later call of it has overtaken this one. */
export function latestOnly(askFor, show) {
  let calls = 0;
  return async () => {
    const call = ++calls;
    const answer = await askFor();
    if (call === calls) show(answer);
  };
}

/** Run `task` again and again while the page is in view, and at once when it comes back into view. */
export async function repeat(task, pauseMs) {
  let wake;
  document.addEventListener("visibilitychange", () => wake?.());
  for (;;) {
    if (!document.hidden) await task();
    await new Promise((resolve) => setTimeout((wake = resolve), pauseMs));
  }
}
