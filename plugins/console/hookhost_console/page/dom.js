// Builds elements. No string is ever parsed as markup, and the page's policy forbids that.

// Characters that draw nothing, or that change how their neighbours are drawn.
const UNSEEN = /(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/u;
// A Cyrillic or Greek letter beside a Latin one, for which it can pass. The `n` of `\n` is none.
const LOOKALIKE = /[\p{sc=Cyrillic}\p{sc=Greek}](?:(?=[A-Za-z])|(?<=(?<!\\)[A-Za-z].))/u;
const SPELT = new RegExp(`((?:${UNSEEN.source}|${LOOKALIKE.source})+)`, "u");
const SHAPES = new Set(["svg", "rect", "title"]);

function spelt(character) {
  const code = character.codePointAt(0).toString(16);
  return code.length > 4 ? `\\U${code.padStart(8, "0")}` : `\\u${code.padStart(4, "0")}`;
}

function nodes(children) {
  return children.flat(Infinity).flatMap((child) => {
    if (child instanceof Node) return [child];
    if (!child && child !== 0) return [];
    return String(child).split(SPELT).map((part, n) => (n % 2 ? h("mark", [...part].map(spelt).join("")) : part));
  });
}

/** `h("p.note", {id: "x"}, "text", child)`. Attributes are optional; a function is a listener. */
export function h(kind, ...children) {
  const [name, ...classes] = kind.split(".");
  const element = SHAPES.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value || value === 0) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  const all = document.createDocumentFragment();
  for (const node of nodes(children)) all.append(node);
  element.replaceChildren(all);
  return element;
}

const drawn = new WeakMap();

/** Draws only when `data` has changed, so that focus and selected text survive a poll. */
export function redraw(element, data, draw) {
  const text = JSON.stringify(data);
  if (drawn.get(element) !== text) fill(element, draw());
  drawn.set(element, text);
}

/** A chart of the report, which comes as `[tag, attributes, children]`. */
export function tree(node) {
  if (typeof node === "string") return node;
  const [name, attributes, children] = node;
  return name === "time" ? time(attributes.datetime) : h(name, attributes, children.map(tree));
}

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const short = (id) => (/^[0-9a-f-]{32,}$/.test(id) ? id.slice(-8) : id);
export const empty = (title, ...more) => h("div.empty", h("p.big", title), h("p.note", more));
export const part = (title, ...content) => h("div.part", h("h3", title), content);
export const prose = (text) => text.split("`").map((piece, n) => (n % 2 ? h("code", piece) : piece));
export const facts = (all) => h("dl.facts", Object.entries(all).map(([name, value]) => value && h("div", h("dt", name), h("dd", value))));
export const announce = (text) => fill(document.getElementById("news"), text);

export function time(stamp) {
  const date = new Date(stamp), two = (n) => String(n).padStart(2, "0");
  const day = `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} `;
  const clock = [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
  const isToday = date.toDateString() === new Date().toDateString();
  return h("time", { datetime: stamp, title: stamp }, isToday ? clock : day + clock);
}

export function span(seconds) {
  if (seconds < 100) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

// How the server says that it left something out, or spelt out a character.
const LEFT_OUT = /(\\\[[\w ]+\]|\[redacted\]|\[withheld[\w :]*\]|\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}))/;
export const isCut = (line) => /\\\[(\d+ (characters|lines) cut|and \d+ more)\]/.test(line);
export const isRedacted = (line) => /\[(redacted\]|withheld)|^\w+ \(redacted\)$/.test(line);
export const marked = (text) => text.split(LEFT_OUT).map((piece, n) => (n % 2 ? h("mark", piece) : piece));
export const code = (text) => h("pre.code.lines", text.split(/(?<=\n)/).map((line) => h("span", marked(line))));

export const wholeArguments = ({ remarks, arguments: pairs }) => [
  remarks.map((remark) => h("p.caution", remark)),
  h("dl.arguments", pairs.map(([name, text]) => [h("dt", h("code", name)), h("dd", code(text))])),
];

/** The target `?` is one that cannot be known. Those share the first row. */
export function effects(lines) {
  const all = lines.map((line) => /^(send|delete|write|run|read) (.*)$/s.exec(line)?.slice(1) ?? ["", line]);
  const isUnknown = ([kind, target]) => kind && target === "?", unknown = all.filter(isUnknown);
  const label = ([kind]) => kind && h(`span.kind.${kind}`, kind);
  return h("ul.effects",
    unknown.length > 0 && h("li.unknown", unknown.map(label), h("strong", "anything: it cannot be known before it runs")),
    all.filter((each) => !isUnknown(each)).map((each) => h("li", label(each), " ", h("code", marked(each[1])))));
}

// A call that had to wait for a person is on record as refused.
export function outcome(call) {
  const name = call.cause === "approval_required (approval)" ? "held" : call.outcome;
  return name ? h(`span.outcome.${name.replace(/\W/g, "")}`, name) : h("span.note", "record");
}
export const callLink = (id, ...text) => h("a", { href: `/console/calls/${encodeURIComponent(id)}` }, text);
export const sessionLink = (id, text) =>
  h("a", { href: `/console/session?${new URLSearchParams({ session: id })}` }, text ?? h("bdi", short(id)));
export const field = (label, input) => h("label", h("span", label), input);
