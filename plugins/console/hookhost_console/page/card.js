// One request for approval. A card belongs to one request for good, and never shows another.
import { announce, callLink, effects, field, fill, h, isCut, marked, outcome, part, sessionLink, span, time } from "./dom.js";
import { acting, api } from "./server.js";

// Longer than a person needs to notice a change and hold back a tap that was under way.
const STEADY = 700;

function argumentsOf({ arguments: lines, recent, id }) {
  if (lines === null) return h("p.caution", "The tool is sensitive, so its arguments were not kept.");
  if (!lines.length) return h("p.note", "There are none.");
  const kind = (line) => ({ "+": ".added", "-": ".removed" })[/^[+-](?= |$)/.exec(line)?.[0]] ?? "";
  return [
    h("pre.code.lines", lines.map((line) => h(`span${kind(line)}`, marked(line), "\n"))),
    lines.some(isCut) && h("p.caution", "Some of this is left out, where it is marked. Approving covers all of it. ",
      recent?.on_record && callLink(id, "See what the log keeps")),
  ];
}

function recentCalls({ recent, actor }) {
  if (!recent) return part("Recent calls", h("p.note", "Your groups may not read others’ calls."));
  const all = recent.session
    ? sessionLink(recent.session, "The whole session")
    : h("a", { href: `/console/activity?${new URLSearchParams({ actor })}` }, "All of this actor’s calls");
  const none = recent.reached ? ["None since ", time(recent.reached), "."] : "There are no others.";
  return part(recent.session ? "Recent calls in this session" : "Recent calls of this actor",
    h("ol.recent", recent.calls.map((call) => h("li",
      h("div", callLink(call.id, call.tool), outcome(call.outcome), time(call.time)),
      h("code", { title: call.what }, call.what)))),
    !recent.calls.length && h("p.note", none),
    h("p", all));
}

function verdictOf({ state, decided_by: by, decided_at: at, channel, veto_reason: reason, kind }) {
  if (!by) return h("strong", "This request has expired or was withdrawn.");
  const next = state === "approved" && kind === "call" ? " The agent may now make this call." : "";
  const word = { approved: "Approved", vetoed: "Vetoed" }[state] ?? "Expired. It was decided";
  return [h("strong", word, " by ", h("bdi", by)), " at ", time(at), ` (${channel}).`, next, reason && [" Reason: ", h("bdi", reason)]];
}

export class Card {
  constructor(request, refresh) {
    const { id, actor, tool, kind, reasons } = request;
    Object.assign(this, { request, refresh, left: h("span.note"), problem: h("p.problem", { role: "alert" }) });
    this.foot = h("footer", { tabindex: "-1" });
    const why = reasons.length || kind !== "call" ? reasons : ["The config asks for approval of this tool."];
    this.element = h("article.request", { "aria-labelledby": `title-${id}`, "data-id": id },
      h("div.top",
        h("h2", { id: `title-${id}` }, h("bdi", actor), kind === "call" ? [" asks to run ", h("code", tool)] : " asks for a review"),
        h("span.note", this.left, h("a", { href: `/console/approvals/${id}`, "aria-label": "Link to this request" }, id.slice(-8)))),
      h("div.ask",
        why.length > 0 && part("Why it waits", h("ul", why.map((reason) => h("li", marked(reason))))),
        request.effects.length > 0 && part("What it would do", effects(request.effects),
          request.effects.some(isCut) && h("p.caution", "Not every effect is shown in full.")),
        part(kind === "call" ? "Arguments" : "What is proposed", argumentsOf(request))),
      request.state === "pending" && h("aside", { "aria-label": "Recent calls" }, recentCalls(request)),
      this.foot);
    this.approvals = [];
    if (this.isOpen) this.offer();
    else this.settle(request);
  }

  get isOpen() {
    return this.request.state === "pending";
  }

  offer() {
    const { obstacle, covers, remember_for: seconds, may_veto: mayVeto, id } = this.request;
    const send = (body) => acting(this.problem, async ({ currentTarget: button }) => {
      this.noteMove();
      if (body.approve && button.ariaDisabled) return;
      try {
        this.settle(await api(`approvals/${id}`, body.approve ? body : { ...body, reason: reason.value }), true);
      } catch (error) {
        if (error.status !== 409 && error.status !== 404) throw error;
        await this.reload();
        this.foot.append(h("p.problem", { role: "alert" }, "Your answer came too late, and did not count."));
      }
      this.refresh();
    });
    const described = { "aria-describedby": `title-${id}`, "aria-disabled": "true" };
    const reason = h("input", { maxlength: 1000, autocomplete: "off", placeholder: "Optional; the agent is told" });
    this.approvals = obstacle ? [] : [
      h("button.primary", { ...described, click: send({ approve: true }) }, "Approve"),
      covers && h("button", { ...described, click: send({ approve: true, remember: true }) }, "Approve for the session"),
    ].filter(Boolean);
    fill(this.foot,
      !obstacle && covers && h("p.note.covers", `For the session, up to ${span(seconds)}, a yes covers: `, h("code", marked(covers.join("; ")))),
      h("div.yes", this.approvals, obstacle && h("p.caution", "You cannot approve this. ", obstacle)),
      mayVeto && h("form.no", { submit: send({ approve: false }) }, field("Reason", reason), h("button.danger", "Veto")),
      this.problem);
  }

  /** A button that has just appeared or moved may be under a finger that was aimed at another. */
  noteMove(mayHaveScrolled = false) {
    const top = Math.round(this.foot.getBoundingClientRect().top + scrollY);
    if (top === this.top && !mayHaveScrolled) return;
    this.top = top;
    for (const button of this.approvals) button.ariaDisabled = "true";
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.approvals.forEach((button) => (button.ariaDisabled = null)), STEADY);
  }

  tick(now) {
    const seconds = Date.parse(this.request.deadline) / 1000 - now;
    const text = this.isOpen ? `Expires in ${span(seconds)} · ` : "";
    if (text !== this.left.textContent) fill(this.left, text);
  }

  async reload() {
    const gone = (error) => (error.status === 404 ? { ...this.request, state: "expired" } : Promise.reject(error));
    const request = await api(`approvals/${this.request.id}`).catch(gone);
    if (this.isOpen && request.state !== "pending") this.settle(request);
  }

  /** The card keeps its height, so that those below it stay where they are. */
  settle(request, isOurs = false) {
    const hadFocus = this.foot.contains(document.activeElement);
    this.request = request;
    for (const box of [this.element, this.foot]) box.style.minHeight = `${box.getBoundingClientRect().height}px`;
    this.element.classList.add("settled", request.state);
    fill(this.foot, h("p.decision", verdictOf(request)));
    if (hadFocus) this.foot.focus({ preventScroll: true });
    if (isOurs) announce(this.foot.textContent);
  }
}
