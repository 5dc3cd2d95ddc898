// The page of one call or record.
import { callLink, code, effects, empty, fill, h, outcome, part, redraw, sessionLink, time } from "./dom.js";
import { acting, api, fetched, repeat } from "./server.js";

const CHECKS = { verified: "Verified", tampered: "TAMPERED", unchecked: "Not checked" };

async function download(id) {
  const href = URL.createObjectURL(await (await fetched(`calls/${id}/receipt`)).blob());
  h("a", { href, download: `${id}.tlog-proof` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

function draw(call, id) {
  const problem = h("p.problem", { role: "alert" }), { state, message } = call.check;
  const facts = {
    Outcome: call.outcome && outcome(call.outcome),
    Cause: call.cause,
    Actor: call.actor && h("a", { href: `/console/activity?${new URLSearchParams({ actor: call.actor })}` }, call.actor),
    Session: call.outcome && sessionLink(call.session),
    Client: call.client,
    Time: time(call.time),
    Took: call.took,
    Approval: call.approval === "pending"
      ? h("a", { href: `/console/approvals/${encodeURIComponent(call.request)}` }, "was requested")
      : call.approval + (call.decided_by && ` by ${call.decided_by}`),
  };
  return [
    h("div.heading", h("h1", call.outcome ? "Call to " : "Record ", h("code", call.tool)), h("code.note", call.id)),
    h("section.verdict", { "data-state": state },
      h("strong", CHECKS[state]),
      h("p", message || "This record and its kept content match the log’s signed head."),
      h("button", { click: acting(problem, () => download(id)) }, "Download receipt"), problem),
    h("section", { "aria-label": "Details" },
      h("h2.unseen", "Details"),
      h("dl.facts", Object.entries(facts).map(([name, value]) => value && h("div", h("dt", name), h("dd", value)))),
      call.reason && part("Reason", h("p.prose", call.reason)),
      call.advice.map(([label, text]) => part(label[0].toUpperCase() + label.slice(1), h("p", text.split("`").map((piece, n) => (n % 2 ? h("code", piece) : piece))))),
      call.effects.length > 0 && part("Effects", effects(call.effects)),
      (call.arguments.length > 0 || call.remarks.length > 0) && part("Arguments",
        call.remarks.map((remark) => h("p.caution", remark)),
        h("dl.arguments", call.arguments.map(([name, text]) => [h("dt", h("code", name)), h("dd", code(text))]))),
      call.result && part("Result", code(call.result)),
      call.data && part("Data", code(call.data)),
      call.linked.length > 0 && part("Linked records", h("ul", call.linked.map((other) => h("li", callLink(other.id, other.tool), " ", time(other.time))))),
      h("details.part", h("summary", "The signed record"), code(call.record))),
  ];
}

export function call({ id, signal }) {
  const box = h("div.stack", h("h1", "Call")), problem = h("p");
  repeat(signal, 3000, problem, async () => {
    const found = await api(`calls/${id}`);
    redraw(box, found, () => draw(found, id));
  }).then(() => fill(box, h("h1", "Call"), empty("This call cannot be shown.", problem.textContent)));
  return box;
}
