// The frame: signing in, the choice of screen, and the state that all screens share.
import * as auth from "./auth/session.js";
import { activity, session } from "./activity.js";
import { call } from "./call.js";
import { announce, count, field, fill, h, redraw } from "./dom.js";
import { freeze } from "./freeze.js";
import { acting, api, sleep } from "./server.js";
import { waiting } from "./waiting.js";

const SCREENS = {
  "": ["Waiting", waiting, 0],
  approvals: ["Request", waiting, 0],
  activity: ["Activity", activity, 1],
  calls: ["Call", call, 1],
  session: ["Session", session, 1],
  freeze: ["Freeze", freeze, 2],
};
const [main, nav] = ["main", "nav"].map((name) => document.querySelector(name));
const $ = (id) => document.getElementById(id);
let screen = new AbortController(), visit = new AbortController();
let state = null, title = "", address = "", listeners = [];

function leave() {
  screen.abort();
  screen = new AbortController();
  listeners = [];
}

function show() {
  leave();
  const [, , name = "", id = ""] = location.pathname.split("/");
  const [heading, draw, tab] = SCREENS[name] ?? SCREENS[""];
  [...nav.children].forEach((link, n) => (link.ariaCurrent = n === tab ? "page" : null));
  title = heading;
  address = location.pathname + location.search;
  const watch = (listener) => listeners.push(listener);
  fill(main, draw({ id, query: new URLSearchParams(location.search), signal: screen.signal, state, watch, refresh, go }));
  spread();
}

function go(url) {
  history.pushState(null, "", url);
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function spread() {
  const n = state.waiting.length, freezes = state.freezes ?? [];
  document.title = `${n ? `(${n}) ` : ""}${title} · hookhost`;
  fill($("count"), n).hidden = !n;
  redraw($("name"), state.name, () => state.name);
  redraw($("frozen"), freezes, () => freezes.length > 0 && [
    h("strong", "Frozen: "),
    h("bdi", freezes.slice(0, 3).map((each) => each.scope).join("; ")),
    freezes.length > 3 && `; and ${freezes.length - 3} more`,
    ". ",
    h("a", { href: "/console/freeze" }, "Details"),
  ]);
  for (const listener of listeners) listener(state);
}

let asked = 0;

async function refresh() {
  const { signal } = visit, turn = ++asked;
  try {
    const next = await api("state");
    if (signal.aborted || turn !== asked) return;
    const before = state;
    state = next;
    redraw($("trouble"), "", () => "");
    nav.hidden = $("person").hidden = false;
    if (!before || ["name", "reads_all", "may_freeze"].some((key) => before[key] !== state[key])) return show();
    if (state.waiting.some((id) => !before.waiting.includes(id))) announce(`${count(state.waiting.length, "request")} waiting.`);
    spread();
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 403) return signIn(error.message);
    redraw($("trouble"), error.message, () => [h("strong", error.message), state && " What you see may be out of date.", " Retrying…"]);
  }
}

async function begin() {
  const { signal } = (visit = new AbortController());
  while (!signal.aborted) {
    await refresh();
    await sleep(document.hidden ? 3000 : 1000);
  }
}

async function signIn(why) {
  visit.abort();
  leave();
  state = null;
  document.title = "Sign in · hookhost";
  nav.hidden = $("person").hidden = true;
  for (const id of ["trouble", "frozen"]) redraw($(id), null, () => "");
  const problem = h("p.problem", { role: "alert" }, why), other = h("div");
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const submit = acting(problem, async () => {
    await auth.signInWithToken(token.value.trim());
    begin();
  });
  fill(main, h("section.sign-in",
    h("h1", "Sign in"),
    h("p.note", "Decide the calls that wait for a person, and see what agents have done."),
    other,
    h("form", { submit }, field("Console token", token), h("button.primary", "Sign in")),
    problem,
    h("p.note", "No token? Whoever runs this server makes one with ", h("code", "hookhost token create NAME --console"), ". An agent’s token does not work here."),
  ));
  token.focus();
  const { oidc } = await auth.ways().catch(() => ({}));
  if (oidc) fill(other, h("button.primary", { click: acting(problem, auth.signInWithOidc) }, `Continue with ${oidc}`), h("p.note.or", "or"));
}

addEventListener("signed-out", ({ detail }) => visit.signal.aborted || signIn(state && `You are signed out. ${detail}`));
addEventListener("popstate", () => state && address !== location.pathname + location.search && show());
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href^='/console']");
  if (!link || !state || event.button || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href);
});
$("sign-out").addEventListener("click", async () => {
  visit.abort();
  await auth.signOut().catch(() => {});
  signIn();
});
begin();
