import { post, request } from "../service/api.js";
import { keepKey, storedKey } from "../service/key.js";
import { h, update } from "../ui/dom.js";
import { notice } from "../ui/page.js";

export function signInView({ failure }) {
  const state = h("div.stack", failure && notice("error", failure));

  async function onsubmit(event) {
    event.preventDefault();
    const { key: field, remember } = event.target.elements;
    // The service compares bytes, and a header holds one byte a character.
    const key = String.fromCharCode(...new TextEncoder().encode(field.value.trim()));
    try {
      await request("jobs?limit=1", { key });
      keepKey(key, { remember: remember.checked });
    } catch (error) {
      update(
        state,
        notice("error", error.status === 401 ? "This key is wrong or revoked." : error.message),
      );
    }
  }

  const key = h("input", {
    name: "key",
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
  });
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("img", { src: "dashboard/logo.svg", alt: "" }),
    h("h1", "Sign in to hkd"),
    h(
      "p.muted",
      "Use your project's key. On your own machine, open the link that ",
      h("code", "hkd serve"),
      " printed.",
    ),
    h("label.field", h("span", "Key"), key),
    h(
      "label.check",
      h("input", { name: "remember", type: "checkbox" }),
      "Stay signed in on this device",
    ),
    state,
    h("button.button.primary", "Sign in"),
  );
}

export async function linkView({ id: code }) {
  history.replaceState(null, "", "#/jobs");
  try {
    // The link works once, so its key has to outlast this tab.
    keepKey((await post("dashboard/sign-in", { key: code })).key, { remember: true });
  } catch (error) {
    if (!storedKey()) return signInView({ failure: error.message });
    dispatchEvent(new Event("hashchange"));
  }
}
