// The table of calls. The server searches a stretch of the log at a time, and this asks for the next.
import { callLink, count, empty, fill, h, outcome, redraw, sessionLink, time } from "./dom.js";
import { api, repeat } from "./server.js";

const PAGE = 50;
const HEADERS = ["Time", "Tool", "Actor", "Outcome", "What", "Took", "Session"];

const row = (call) => h("tr",
  h("td.when", time(call.time)),
  h("td.tool", callLink(call.id, call.tool)),
  h("td.actor", { title: call.actor }, h("bdi", call.actor)),
  h("td.how", outcome(call)),
  h("td.what", call.cause && !call.cause.startsWith(`${call.outcome} `) && h("span.cause", call.cause, " "), h("code", call.what)),
  h("td.took", call.took),
  h("td.session", call.session && call.outcome && sessionLink(call.session)));

/** Calls `onFound` once there is a row, or it is known that there is none. */
export function calls(query, signal, onFound) {
  const body = h("tbody"), foot = h("div.more"), problem = h("p.problem", { role: "alert" }), rows = new Map();
  const table = h("table.calls", { hidden: true }, h("thead", h("tr", HEADERS.map((name) => h("th", { scope: "col" }, name)))), body);
  const live = h("input", { type: "checkbox", checked: true });
  const ask = (more) => api(`calls?${new URLSearchParams({ ...Object.fromEntries(query), ...more })}`);
  let wanted = PAGE, rounds = 0, last, before, reached;

  function remove(id) {
    rows.get(id)?.element.remove();
    rows.delete(id);
  }

  function put(call, where) {
    remove(call.id);
    rows.set(call.id, { element: row(call), position: call.position });
    body[where](rows.get(call.id).element);
  }

  async function older() {
    const page = await ask({ limit: Math.min(PAGE, wanted - rows.size), ...(last !== undefined && { before }) });
    for (const call of page.calls) if (!rows.has(call.id)) put(call, "append");
    ({ before, reached } = page);
    last ??= page.last;
  }

  async function newer() {
    // A call that has ended no longer matches this filter, and we must hear of that to drop it.
    const onlyUnfinished = query.get("outcome") === "unfinished";
    const page = await ask({ after: last, limit: PAGE, ...(onlyUnfinished && { outcome: "" }) });
    if (page.before !== null || page.last < last) {
      // More came than one answer holds. The table must have no gap, so it starts again here.
      [...rows.keys()].forEach(remove);
      ({ before, reached } = page);
    }
    for (const call of page.calls.reverse()) {
      if (onlyUnfinished && call.outcome !== "unfinished") remove(call.id);
      else put(call, "prepend");
    }
    last = page.last;
    const all = [...rows].sort(([, a], [, b]) => b.position - a.position);
    for (const [id] of all.slice(wanted)) (remove(id), (before = all[wanted - 1][1].position));
  }

  const isSearching = () => last === undefined || (before !== null && rows.size < wanted);
  const showOlder = h("button", { click: () => ((wanted = rows.size + PAGE), draw()) }, "Show older");

  function draw() {
    table.hidden = !rows.size;
    const searching = isSearching();
    redraw(foot, [searching && (reached ?? true), before === null && rows.size], () => {
      if (searching) return h("p.note", reached ? ["Searching… back to ", time(reached), " so far."] : "Searching…");
      if (before !== null) return showOlder;
      if (rows.size) return h("p.note", `That is all: ${count(rows.size, query.get("all") ? "record" : "call")}.`);
      return query.size ? empty("No calls match.", "The whole log was searched.") : empty("No calls are on record yet.", "They appear here as they are made.");
    });
  }

  draw();
  repeat(signal, 1000, problem, async () => {
    if (isSearching()) await older();
    else if (live.checked && ++rounds % 10 === 0) await newer();
    draw();
    if (rows.size || !isSearching()) onFound();
    return isSearching() ? 0 : 100; // Short, so that "Show older" is followed at once.
  }).then(() => fill(foot));
  return h("section", { "aria-label": "Calls" },
    h("div.heading", h("h2", "Calls"), h("label.check", live, " Live")), problem, table, foot);
}
