// What is frozen, and the forms to freeze and to lift.
import { announce, empty, field, fill, h, redraw, time } from "./dom.js";
import { acting, api } from "./server.js";

/** The dialog names its freeze, so a list that changes behind it cannot change what is lifted. */
function askToLift({ id, scope }, refresh) {
  const problem = h("p.problem", { role: "alert" });
  const lift = acting(problem, async () => {
    await api(`freezes/${encodeURIComponent(id)}/lift`, {});
    dialog.close();
    announce("Lifted.");
    await refresh();
    document.querySelector("main").focus();
  });
  const dialog = h("dialog", { "aria-labelledby": "lift", close: () => dialog.remove() },
    h("h2", { id: "lift" }, "Lift the freeze on ", h("bdi", scope), "?"),
    h("p", "Those calls can run again at once, approved ones included."), problem,
    h("div.buttons", h("button", { autofocus: true, click: () => dialog.close() }, "Keep it"), h("button.primary", { click: lift }, "Lift the freeze")));
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

function form(query, refresh, inForce) {
  const problem = h("p.problem", { role: "alert" }), warnings = h("div", { role: "status" });
  const button = h("button.danger.solid");
  const text = (name, label, placeholder, maxlength) => field(label, h("input", { name, placeholder, maxlength, value: name === "actor" && query.get(name), autocomplete: "off", autocapitalize: "off" }));
  const given = () => Object.fromEntries([...new FormData(element)].map(([k, v]) => [k, v.trim() || null]));
  const input = () => fill(button, given().actor || given().tool ? "Freeze these calls" : "Freeze all calls");
  const submit = acting(problem, async () => {
    // The fields stay filled in: were they cleared, a second press would freeze everything.
    const wanted = given();
    if (inForce().some(({ actor, tool }) => actor === wanted.actor && tool === wanted.tool)) throw new Error("Those calls are frozen already.");
    const made = await api("freezes", wanted);
    fill(warnings, made.warnings.map((warning) => h("p.caution", warning)));
    await refresh();
  });
  const element = h("form.fields", { submit, input },
    text("actor", "Actor", "Everybody", 256), text("tool", "Tool or glob", "Every tool", 256),
    text("reason", "Reason", "For the agent", 1000), h("div.buttons", button));
  input();
  return h("section", h("h2", "Stop calls now"),
    h("p.note", "It holds from the next call, on every server of this store. Calls that are running go on."), element, problem, warnings);
}

export function freeze({ query, state, watch, refresh }) {
  const list = h("div");
  const row = (each) => h("li",
    h("div",
      h("p", h("strong", h("bdi", each.scope[0].toUpperCase() + each.scope.slice(1))), each.reason && [": ", h("bdi", each.reason)]),
      h("p.note", "Frozen by ", h("bdi", each.by), each.at && [" at ", time(each.at)], ` (${each.channel})`)),
    state.may_freeze && h("button", { "aria-label": `Lift the freeze on ${each.scope}`, click: () => askToLift(each, refresh) }, "Lift"));
  watch((next) => (state = next));
  watch(({ freezes }) => redraw(list, freezes, () => {
    if (!freezes) return empty("The freeze plugin is off on this server.", "Take it out of [host] disable.");
    if (freezes.length) return h("section", h("h2", "In force"), h("ul.rows", freezes.map(row)));
    return empty(state.reads_all || state.may_freeze ? "Nothing is frozen." : "None of your calls are frozen.");
  }));
  const closed = h("p.note", "Your groups may not freeze or lift. [console] freezers says who may.");
  return [h("h1", "Freeze"), state.freezes && (state.may_freeze ? form(query, refresh, () => state.freezes ?? []) : closed), list];
}
