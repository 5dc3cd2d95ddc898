// One request for approval. A card belongs to one request for good, and never shows another.
import { announce, callLink, effects, field, fill, h, isCut, isRedacted, marked, outcome, part, sessionLink, span, time, wholeArguments } from "./dom.js";
import { acting, api } from "./server.js";

// Longer than a person needs to notice a change and hold back a tap that was under way.
const STEADY = 700;

/** A rule gives one reason for each effect. Here its words come once, after all of them. */
function reasonsOf({ reasons, kind }) {
  if (!reasons.length) return kind === "call" && part("Why it waits", h("p", "The config asks for approval of this tool."));
  const rules = new Map();
  for (const reason of reasons) {
    const [, rule, effect, words = reason] = /^Approval is required by ([^(:]+) \((.*)\): (.*)$/.exec(reason) ?? [];
    const key = `${rule} ${words}`;
    rules.set(key, { rule, words, about: [...(rules.get(key)?.about ?? []), effect] });
  }
  return part("Why it waits", h("ul.reasons", [...rules.values()].map(({ rule, words, about }) =>
    h("li", rule && [h("strong", rule[0].toUpperCase() + rule.slice(1)), " (", h("code", marked(about.join("; "))), "): "], marked(words)))));
}

function lineOf(line) {
  const kind = { "+ ": ".added", "- ": ".removed" }[line.slice(0, 2).padEnd(2)] ?? "";
  const text = kind ? line.trimEnd() : line, blanks = line.slice(Math.max(text.length, 2));
  return h(`span${kind}`, marked(text), blanks && h("mark", { title: "Spaces" }, "·".repeat(blanks.length)), "\n");
}

function argumentsOf({ arguments: lines, on_record: isOnRecord, id }) {
  if (lines === null) return h("p.caution", "The tool is sensitive, so its arguments were not kept.");
  if (!lines.length) return h("p.note", "There are none.");
  const shown = h("div", { tabindex: "-1" }), problem = h("p.problem", { role: "alert" });
  const showAll = acting(problem, async () => {
    fill(shown, wholeArguments(await api(`approvals/${id}/arguments`))).focus({ preventScroll: true });
    shown.scrollIntoView();
  });
  return [
    fill(shown,
      h("pre.code.lines", lines.map(lineOf)),
      lines.some(isCut) && h("p.caution", "Some of this is left out, where it is marked. Approving covers all of it. ",
        isOnRecord && h("button.plain", { click: showAll }, "Show all that the log keeps")),
      lines.some(isRedacted) && h("p.caution", "What looked like a secret is hidden, where it is marked. The call runs with that text, whatever it is.")),
    problem,
  ];
}

function recentCalls({ recent, actor }, mayFreeze) {
  const only = new URLSearchParams({ actor });
  const freeze = mayFreeze && h("p", h("a", { href: `/console/freeze?${only}` }, "Freeze this actor…"));
  if (!recent) return part("Recent calls", h("p.note", "Your groups may not read others’ calls."), freeze);
  const row = (call) => h("li",
    h("div", callLink(call.id, call.tool), outcome(call), time(call.time)),
    h("code", { title: call.what }, call.what));
  const none = recent.reached ? ["None before it since ", time(recent.reached), "."] : "None came before it.";
  return part(recent.session ? "Recent calls in this session" : "Recent calls of this actor",
    h("ol.recent",
      recent.later.map(row),
      recent.later.length > 0 && h("li.here", recent.has_gap ? "More calls, then this request" : "This request"),
      recent.earlier.map(row)),
    !recent.earlier.length && h("p.note", none),
    h("p", recent.session ? sessionLink(recent.session, "The whole session") : h("a", { href: `/console/activity?${only}` }, "All of this actor’s calls")),
    freeze);
}

function verdictOf({ state, decided_by: by, decided_at: at, channel, veto_reason: reason, kind }, clientAsks) {
  if (!by) return h("strong", clientAsks ? "It was answered in the client, or has expired." : "This request has expired or was withdrawn.");
  const next = clientAsks
    ? " If the client still asks, answer there too."
    : state === "approved" && kind === "call" && " If the agent has stopped, tell it to repeat the call.";
  const word = { approved: "Approved", vetoed: "Vetoed" }[state] ?? "Expired. It was decided";
  return [h("strong", word, " by ", h("bdi", by)), " at ", time(at), ` (${channel}).`, state !== "expired" && next, reason && [" Reason: ", h("bdi", reason)]];
}

export class Card {
  constructor(request, refresh, mayFreeze) {
    const { id, actor, tool, kind, client, client_asks: clientAsks } = request;
    Object.assign(this, { request, refresh, clientAsks, left: h("span.note"), problem: h("p.problem", { role: "alert" }) });
    this.foot = h("footer", { tabindex: "-1" });
    this.element = h("article.request", { "aria-labelledby": `title-${id}`, "data-id": id },
      h("div.top",
        h("h2", { id: `title-${id}` }, h("bdi", actor), kind === "call" ? [" asks to run ", h("code", tool)] : " asks for a review"),
        h("span.note", client && h("span.client", { title: "As the client names itself" }, h("bdi", client)), client && " · ",
          this.left, h("a", { href: `/console/approvals/${id}`, "aria-label": "Link to this request" }, id.slice(-8)))),
      h("div.ask",
        reasonsOf(request),
        request.effects.length > 0 && part("What it would do", effects(request.effects),
          request.effects.some((line) => isCut(line) || isRedacted(line)) && h("p.caution", "Not every effect is shown in full.")),
        part(kind === "call" ? "Arguments" : "What is proposed", argumentsOf(request))),
      this.foot,
      request.state === "pending" && h("aside", { "aria-label": "Recent calls" }, recentCalls(request, mayFreeze)));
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
      this.clientAsks && h("p.caution.covers", "The agent’s client asks about this call too. A yes there runs it, even after a veto here."),
      !obstacle && covers && h("div.note.covers", `“Approve for the session” covers, for up to ${span(seconds)}:`,
        h("ul", covers.map((line) => h("li", h("code", marked(line)))))),
      h("div.yes", this.approvals, obstacle && h("p.caution", "You cannot approve this. ", obstacle)),
      mayVeto && h("form.no", { submit: send({ approve: false }) }, field("Reason for a veto", reason), h("button.danger", "Veto")),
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
    fill(this.foot, h("p.decision", verdictOf(request, this.clientAsks)));
    for (const link of this.element.querySelectorAll("aside a")) link.tabIndex = -1; // Tab goes on to the next card.
    if (hadFocus) this.foot.focus({ preventScroll: true });
    if (isOurs) announce(this.foot.textContent);
  }
}
