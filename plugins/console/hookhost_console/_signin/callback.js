import { finishOidc } from "./session.js";

const query = new URLSearchParams(location.search);
history.replaceState(null, "", location.pathname);
try {
  location.replace(await finishOidc(query));
} catch (error) {
  document.querySelector("h1").textContent = "You are not signed in";
  document.getElementById("cause").textContent = error.message;
  document.getElementById("back").hidden = false;
}
