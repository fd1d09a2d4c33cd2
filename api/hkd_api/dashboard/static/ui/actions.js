// Buttons that ask the service for something, and the dialogs that go with them.

import { h } from "./dom.js";

/** `ask` is a question to confirm first. A failure is shown in a dialog. */
export function action(label, run, { ask, classes = "", name } = {}) {
  async function onclick() {
    // Not `disabled`, which would take the focus away.
    if (button.ariaDisabled || (ask && !(await dialog(ask, ["Go back", label])))) return;
    button.ariaDisabled = "true";
    try {
      await run();
    } catch (error) {
      tell(error.message);
    } finally {
      button.ariaDisabled = null;
    }
  }
  const button = h(
    `button.button${classes}`,
    { type: "button", "aria-label": name, onclick },
    label,
  );
  return button;
}

export const tell = (message) => dialog(message, ["Close"]);

function dialog(message, [dismissal, confirmation]) {
  return new Promise((resolve) => {
    const box = h(
      "dialog",
      { "aria-label": message, onclose: () => (box.remove(), resolve(box.returnValue === "yes")) },
      h("p", message),
      h(
        "div.actions",
        h("button.button", { onclick: () => box.close() }, dismissal),
        confirmation &&
          h("button.button.danger", { onclick: () => box.close("yes") }, confirmation),
      ),
    );
    document.body.append(box);
    box.showModal();
  });
}
