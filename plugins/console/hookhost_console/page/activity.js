// The screens for the whole log and for one session.
import { calls } from "./calls.js";
import { callLink, count, facts, field, fill, h, part, redraw, time, tree } from "./dom.js";
import { acting, api, repeat } from "./server.js";

const OUTCOMES = ["ok", "allowed", "tool_error", "timeout", "refused", "invalid_arguments", "unknown_tool", "cancelled", "unfinished"];
const STATES = { verified: "Verified", tampered: "TAMPERED", unchecked: "Not checked", checking: "Checking…", empty: "No log yet" };

function verdict(signal, mayRepeat) {
  const box = h("section.verdict"), text = h("p"), word = h("strong", { role: "status" }, STATES.checking);
  const problem = h("p.problem"), again = h("button", { hidden: true, click: acting(problem, () => load({})) }, "Check again");

  async function load(body) {
    const { state, records, read_at: at, message, progress } = await api("verdict", body).catch((error) => ({ state: "unchecked", message: error.message }));
    const share = progress === undefined ? "" : ` Reading the whole log: ${Math.floor(progress * 100)}%.`;
    box.dataset.state = state;
    again.hidden = !mayRepeat || state === "empty";
    again.ariaDisabled = state === "checking" || null;
    redraw(word, state, () => STATES[state]);
    redraw(text, [state, records, at, message, share], () => [
      state === "verified" && [`All ${count(records, "record")} match the signed head. The oldest were last read at `, time(at), ". "],
      state === "empty" && "It begins with the first call.",
      message,
      state === "tampered" && " Nothing on this page can be relied on. ",
      state === "tampered" && h("code", "hookhost verify"),
      state === "tampered" && " checks it from a terminal.",
      share,
    ]);
    return state === "checking" ? 400 : 2000;
  }

  repeat(signal, 2000, problem, () => load());
  return fill(box, word, text, again, problem);
}

function filters(query, go, readsAll) {
  const text = (name, label, placeholder) => field(label, h("input", { name, placeholder, value: query.get(name), maxlength: 400, autocapitalize: "off" }));
  const check = (name, label) => h("label.check", h("input", { type: "checkbox", name, value: "1", checked: query.has(name) }), ` ${label}`);
  const usual = ["tool", "actor", "outcome", "text", "since"];
  const submit = (event) => {
    event.preventDefault();
    go(`/console/activity?${new URLSearchParams([...new FormData(event.target)].map(([k, v]) => [k, v.trim()]).filter(([, v]) => v))}`);
  };
  return h("form.filters", { submit, role: "search" },
    h("div.fields",
      text("tool", "Tool", "git_*"),
      readsAll && text("actor", "Actor"),
      field("Outcome", h("select", { name: "outcome" }, h("option", { value: " " }, "Any"),
        OUTCOMES.map((name) => h("option", { selected: name === query.get("outcome") }, name)))),
      text("text", "Text in arguments"),
      text("since", "Since", "12h, 7d, a date"),
      h("div.buttons", h("button.primary", "Filter"), query.size > 0 && h("a", { href: "/console/activity" }, "Clear"))),
    h("details", { open: [...query.keys()].some((name) => !usual.includes(name)) }, h("summary", "More filters"),
      h("div.fields",
        text("until", "Until"), text("session", "Session"), text("path", "Path", "src/*.py"), text("destination", "Destination", "example.com"),
        h("div.checks", check("would_refuse", "Shadow mode would refuse"), check("all", "Also administrative records")))));
}

/** The page shows this browser's time, so a time with no zone means that, and not the server's. */
function withZones(query) {
  const zoned = new URLSearchParams(query);
  for (const name of ["since", "until"]) {
    const text = query.get(name) ?? "", clock = /^([01]?\d|2[0-3]):([0-5]\d)$/.exec(text);
    const [, day, hour = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?))?$/.exec(text) ?? [];
    const moment = day ? new Date(`${day}T${hour}`) : new Date();
    if (clock) moment.setHours(clock[1], clock[2], 0, 0);
    else if (text === "today" || text === "yesterday") moment.setHours(text === "today" ? 0 : -24, 0, 0, 0);
    else if (moment.getDate() !== Number(day?.slice(-2))) continue; // An age, or for the server to refuse.
    zoned.set(name, moment.toISOString());
  }
  return zoned;
}

/** The table, and the sums of its calls. Those wait for a first row, so that it comes sooner. */
function callsAndSums(query, signal, extra, draw) {
  const caption = h("p.note"), problem = h("p.problem");
  let most = 5000, isWanted = false;
  const all = h("button.plain", { click: () => ((most = 1e9), (all.hidden = true)) }, "Count all");
  repeat(signal, 3000, problem, async () => {
    if (!isWanted) return 50;
    const found = await api(`charts?${new URLSearchParams({ ...Object.fromEntries(query), most, ...extra })}`);
    const { calls: n, counting, reached } = found;
    redraw(caption, [n, counting, reached], () => n > 0 && [
      reached ? [`The newest ${count(n, "call")}, back to `, time(reached), ". "] : `${count(n, "call")} in all. `,
      counting ? "Counting…" : reached && all,
    ]);
    draw(found);
    return counting ? 0 : undefined;
  });
  return [[caption, problem], calls(query, signal, () => (isWanted = true))];
}

function drawCharts(box, charts) {
  redraw(box, charts, () => charts.map(tree));
  for (const section of box.querySelectorAll(".double")) section.tabIndex = 0; // It may scroll.
}

export function activity({ query, signal, state, go }) {
  const timeline = h("div.charts"), others = h("div.charts");
  const more = h("details.breakdown", { hidden: true }, h("summary", "Tools, actors, refusals, latency and approvals"), others);
  const [caption, table] = callsAndSums(withZones(query), signal, {}, ({ calls: n, charts }) => {
    more.hidden = !n;
    drawCharts(timeline, n ? charts.slice(0, 1) : []);
    drawCharts(others, charts.slice(1));
  });
  return [
    h("div.heading", h("h1", "Activity"), !state.reads_all && h("p.note", "You see only your own calls.")),
    verdict(signal, state.reads_all), filters(query, go, state.reads_all), timeline, caption, more, table,
  ];
}

function outline({ calls: n, actor, client, first, last, projects, sections, gaps }, total) {
  return h("section", { "aria-label": "Summary" },
    facts({ Actor: actor, Client: client, From: time(first), To: time(last), Projects: projects.join(", ") }),
    n < total && h("p.caution", `This summary is of the newest ${count(n, "call")}.`),
    h("div.summary", sections.map(({ title, total: all, items }) => part(`${title} (${all})`,
      h("ul", items.map((item) => h("li", callLink(item.id, h("code", item.what)), h("span.note", item.remark)))),
      all > items.length && h("p.note", `${all - items.length} earlier ones are left out.`)))),
    gaps.map((gap) => h("p.note", gap)));
}

export function session({ query, signal }) {
  const name = query.get("session") || "(none)", only = new URLSearchParams({ session: name });
  const summary = h("div"), timeline = h("div.charts");
  const [caption, table] = callsAndSums(only, signal, { summary: 1 }, ({ calls: n, charts, summary: found }) => {
    redraw(summary, [found, n], () => found.calls > 0 && outline(found, n));
    drawCharts(timeline, n ? charts.slice(0, 1) : []);
  });
  return [
    h("div.heading", h("h1", "Session ", h("code", name)), h("a", { href: `/console/activity?${only}` }, "Filter its calls")),
    summary, timeline, caption, table,
  ];
}
