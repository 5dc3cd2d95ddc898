// The requests that wait. New ones go to the end, and none leaves while somebody may be aiming.
import { Card } from "./card.js";
import { callLink, count, empty, h, marked, redraw, sessionLink, time } from "./dom.js";
import { acting, api, repeat } from "./server.js";

const AT_ONCE = 20;

export function waiting({ id, signal, state, watch, refresh }) {
  const list = h("div.cards"), rest = h("div"), cards = new Map(), problem = h("div");
  const clear = h("button", { hidden: true, click: () => (dropSettled(), list.parentNode.focus({ preventScroll: true })) }, "Clear decided");
  let room = AT_ONCE, isLoading = false, missing = "", height = 0;

  const moves = new ResizeObserver(() => {
    // A page that gets shorter may scroll by itself.
    const hasShrunk = height > (height = document.body.offsetHeight);
    cards.forEach((card) => card.noteMove(hasShrunk));
  });
  document.addEventListener("visibilitychange", () => cards.forEach((card) => card.noteMove(true)), { signal });
  for (const element of [document.body, list]) moves.observe(element);
  signal.addEventListener("abort", () => moves.disconnect());

  function dropSettled() {
    for (const [key, card] of cards) if (!card.isOpen) (card.element.remove(), cards.delete(key));
    drawRest();
  }

  function drawRest() {
    const others = state.waiting.filter((each) => !cards.has(each)).length;
    const open = [...cards.values()].filter((card) => card.isOpen).length;
    const more = others > 0 && (id || open >= room) ? others : 0, isEmpty = !id && !cards.size && !others;
    clear.hidden = Boolean(id) || open === cards.size;
    redraw(rest, [more, isEmpty, state.asks], () => [
      id && h("a", { href: "/console" }, more ? `${count(more, "other request")} waiting` : "All waiting calls"),
      !id && more > 0 && h("button", { click: () => ((room += AT_ONCE), update(state)) }, `Show more (${more} not shown)`),
      isEmpty && empty("Nothing waits for you.", state.asks
        ? "A call that needs a person appears here by itself."
        : "This server holds no calls for approval: its config has no [approval]."),
    ]);
  }

  async function add(key) {
    try {
      const card = new Card(await api(`approvals/${key}`), refresh, state.may_freeze);
      cards.set(key, card);
      list.append(card.element);
      card.tick(state.now);
      card.noteMove();
      moves.observe(card.element);
    } catch (error) {
      if (error.status !== 404) throw error;
      if (id) missing = error.message;
    }
  }

  async function update(next) {
    state = next;
    cards.forEach((card) => card.tick(state.now));
    if (isLoading) return;
    isLoading = true;
    try {
      if (document.hidden && !id) dropSettled();
      const open = () => [...cards.values()].filter((card) => card.isOpen);
      for (const card of open()) if (!state.waiting.includes(card.request.id)) await card.reload();
      for (const key of id ? [id] : state.waiting) {
        if (!cards.has(key) && !missing && !signal.aborted && open().length < room) await add(key);
      }
      redraw(problem, missing, () => missing && empty("This request is not here.", missing, " ", callLink(id, "Look for its call in the log")));
    } catch (error) {
      redraw(problem, error.message, () => h("p.problem", error.message));
    } finally {
      isLoading = false;
      drawRest();
    }
  }

  watch(update);
  return [h("div.heading", h("h1", id ? "Request" : "Waiting calls"), clear), list, problem, rest, !id && remembered(signal)];
}

function remembered(signal) {
  const box = h("div"), problem = h("p.problem", { role: "alert" });
  const row = (grant) => h("li",
    h("div",
      h("p", h("strong", h("bdi", grant.actor)), " in session ", sessionLink(grant.session), ": ", h("code", marked(grant.covers.join("; ")))),
      h("p.note", "Approved by ", h("bdi", grant.decided_by), ", until ", time(grant.deadline))),
    grant.may_withdraw && h("button", {
      "aria-label": `Withdraw the approval of ${grant.tool} for ${grant.actor}`,
      click: acting(problem, () => api(`remembered/${grant.id}/withdraw`, {}).then(load)),
    }, "Withdraw"));

  async function load() {
    const grants = await api("remembered");
    redraw(box, grants, () => grants.length > 0 && h("section", h("h2", "Approved for a session"), h("ul.rows", grants.map(row))));
  }

  repeat(signal, 2000, h("p"), load);
  return [box, problem];
}
