// Requests to the API, and the loops that keep a screen up to date.
import { request } from "./auth/session.js";
import { fill, prose } from "./dom.js";

const PATIENCE = 20000;

export async function fetched(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await request(`/console/api/${path}`, { ...post, signal: AbortSignal.timeout(PATIENCE) }).catch(() => {
    throw new Error(body ? "The server gave no answer, so this may not have happened." : "The server cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  const message = answer.error?.message ?? answer.error ?? `The server answered ${response.status}.`;
  if (response.status === 401) dispatchEvent(new CustomEvent("signed-out", { detail: message }));
  throw Object.assign(new Error(message), { status: response.status });
}

export async function api(path, body) {
  // A connection may break after the headers, and a proxy may answer with a page of its own.
  return (await fetched(path, body)).json().catch(() => {
    throw new Error(`The server's answer could not be read.${body ? " This may not have happened." : ""}`);
  });
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Runs `round` until `signal` is aborted. It may return a shorter pause; errors go to `problem`. */
export async function repeat(signal, pause, problem, round) {
  while (!signal.aborted) {
    let wanted;
    try {
      if (!document.hidden) wanted = await round();
      fill(problem);
    } catch (error) {
      if (error.name !== "Error") throw error;
      fill(problem, prose(error.message));
      if ([400, 403, 404].includes(error.status)) return;
    }
    await sleep(wanted ?? pause);
  }
}

/** A listener that does one thing at a time, and shows what went wrong in `problem`. */
export function acting(problem, action) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    fill(problem);
    try {
      await action(event);
    } catch (error) {
      fill(problem, prose(error.message));
    } finally {
      isBusy = false;
    }
  };
}
