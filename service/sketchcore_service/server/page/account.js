// Entering and forgetting a token. It is kept for this tab only.

import { token } from "./api.js";
import { button, entry, submit } from "./controls.js";
import { h, muted, notice, row } from "./dom.js";

export function tokenForm(reload) {
  const secret = entry("Token", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: " *[!-~]+ *",
  });
  function onsubmit(event) {
    event.preventDefault();
    token.set(secret.value());
    reload();
  }
  setTimeout(() => secret.input.focus());
  return h(
    "form.stack",
    { onsubmit },
    token.get() &&
      notice("error", "That token is unknown or revoked. Check it, or ask for another."),
    muted(
      "Open the address that the service printed when it started, or enter a token. ",
      "Its operator makes one with ",
      h("code", {}, "sketchcore token create"),
      ".",
    ),
    h("div.fields", {}, secret.element),
    submit("Sign in"),
  );
}

export function accountControls({ role, site, tokens_required }, reload) {
  if (!tokens_required) return muted("Local use, no token needed");
  function signOut() {
    token.set(null);
    reload();
  }
  return row(muted(site ? `Site ${site}` : `Role: ${role}`), button("Sign out", signOut));
}
