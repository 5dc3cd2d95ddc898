// The page of one call or record.
import { callLink, code, effects, empty, facts, fill, h, outcome, part, prose, redraw, sessionLink, time, wholeArguments } from "./dom.js";
import { acting, api, fetched, repeat } from "./server.js";

const CHECKS = { verified: "Verified", tampered: "TAMPERED", unchecked: "Not checked" };

async function download(id) {
  const href = URL.createObjectURL(await (await fetched(`calls/${id}/receipt`)).blob());
  h("a", { href, download: `${id}.tlog-proof` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

function approvalOf({ approval, decided_by: by, request, decisions: [decision] }) {
  if (decision) return [decision.tool.replace("approval.", ""), " later by ", h("bdi", decision.actor), " at ", time(decision.time)];
  if (approval === "pending") return h("a", { href: `/console/approvals/${encodeURIComponent(request)}` }, "requested, and not decided");
  return approval + (by && ` by ${by}`);
}

function draw(call, id) {
  const problem = h("p.problem", { role: "alert" }), { state, message } = call.check;
  const about = {
    Outcome: call.outcome && outcome(call),
    Cause: call.cause,
    Actor: call.actor && h("a", { href: `/console/activity?${new URLSearchParams({ actor: call.actor })}` }, call.actor),
    Session: call.outcome && sessionLink(call.session),
    Client: call.client,
    Time: time(call.time),
    Took: call.took,
    Approval: approvalOf(call),
  };
  return [
    h("div.heading", h("h1", call.outcome ? "Call to " : "Record ", h("code", call.tool)), h("code.note", call.id)),
    h("section.verdict", { "data-state": state },
      h("strong", CHECKS[state]),
      h("p", message || "This record and its kept content match the log’s signed head."),
      h("button", { click: acting(problem, () => download(id)) }, "Download receipt"), problem),
    h("section", { "aria-label": "Details" },
      h("h2.unseen", "Details"),
      facts(about),
      call.effects.length > 0 && part("Effects", effects(call.effects)),
      (call.arguments.length > 0 || call.remarks.length > 0) && part("Arguments", wholeArguments(call)),
      call.reason && part("Reason", h("p.prose", call.reason)),
      [...new Map(call.advice).keys()].map((label) => part(label[0].toUpperCase() + label.slice(1),
        call.advice.filter(([each]) => each === label).map(([, text]) => h("p", prose(text))))),
      call.result && part("Result", code(call.result)),
      call.data && part("Data", code(call.data)),
      call.linked.length > 0 && part("Linked records", h("ul", call.linked.map((other) => h("li", callLink(other.id, other.tool), " ", time(other.time))))),
      h("details.part", h("summary", "The signed record"), code(call.record))),
  ];
}

export function call({ id, signal }) {
  const box = h("div.stack", h("h1", "Call")), problem = h("p.problem");
  repeat(signal, 3000, problem, async () => {
    const found = await api(`calls/${id}`);
    redraw(box, found, () => draw(found, id));
  }).then(() => {
    fill(box, h("h1", "Call"), empty("This call cannot be shown.", problem.textContent));
    problem.remove();
  });
  return [box, problem];
}
