// The page's half of signing in. Storage belongs to one origin, port included; a cookie does not.
const KEY = "hookhost.session";
const FLOW = "hookhost.sign-in";

/** As `fetch`, with the session. */
export function request(path, options = {}) {
  const headers = new Headers(options.headers);
  const key = localStorage.getItem(KEY);
  if (key) headers.set("X-Hookhost-Session", key);
  // Under the page's own no-referrer, a browser may send `Origin: null`, which is refused.
  return fetch(path, { ...options, headers, mode: "same-origin", referrerPolicy: "same-origin" });
}

async function ask(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await request(`/console/auth/${path}`, options).catch(() => {
    throw new Error("The server cannot be reached. Try again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const message = answer.error?.message ?? answer.error ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

function keep({ key, ...person }) {
  localStorage.setItem(KEY, key);
  return person;
}

export const ways = () => ask("ways");

export async function whoami() {
  if (!localStorage.getItem(KEY)) return null;
  try {
    return await ask("me");
  } catch (error) {
    if (error.status === 401) return null;
    throw error;
  }
}

export const signInWithToken = async (token) => keep(await ask("token", { token }));

export async function signInWithOidc() {
  const { url, secret, console: home } = await ask("oidc/begin", {});
  // The issuer returns to that address, where this origin's storage would be out of reach.
  if (new URL(home).origin !== location.origin) throw new Error(`Sign in at ${home}.`);
  sessionStorage.setItem(FLOW, JSON.stringify({ secret, next: location.href }));
  location.assign(url);
}

/** Returns where the person was. That never passes through a URL, so no link can choose it. */
export async function finishOidc(query) {
  const flow = JSON.parse(sessionStorage.getItem(FLOW));
  sessionStorage.removeItem(FLOW);
  if (!flow) throw new Error("This sign-in was not begun in this browser tab.");
  if (!query.has("code")) {
    const code = /^\w{1,40}$/.exec(query.get("error") ?? "");
    throw new Error(`The issuer did not sign you in${code ? ` (${code[0]})` : ""}.`);
  }
  const given = { secret: flow.secret, state: query.get("state") ?? "", code: query.get("code") };
  keep(await ask("oidc/finish", given));
  return flow.next;
}

export async function signOut() {
  try {
    await ask("sign-out", {});
  } finally {
    localStorage.removeItem(KEY);
  }
}
