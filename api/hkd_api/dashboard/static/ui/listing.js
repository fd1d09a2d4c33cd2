// A list that stays current, newest first, a page at a time.

import { get } from "../service/api.js";
import { poll } from "../service/watch.js";
import { action } from "./actions.js";
import { h, update } from "./dom.js";

const PAGE = 50;

/** `draw` makes the content from a page's items. */
export async function listing(path, filters, draw, signal) {
  const [region, cursors] = [h("div.stack"), []];
  const turn = (move) => () => (move(), refresh());

  async function refresh() {
    const after = cursors.at(-1);
    const query = new URLSearchParams({ ...filters, limit: PAGE, ...(after && { after }) });
    const page = await get(`${path}?${query}`, signal);
    if (after !== cursors.at(-1)) return true;
    const turns = [
      after &&
        action(
          "Newer",
          turn(() => cursors.pop()),
        ),
      page.next &&
        action(
          "Older",
          turn(() => cursors.push(page.next)),
        ),
    ];
    update(
      region,
      draw(page.items),
      turns.some(Boolean) && h("div.actions", { "data-next": page.next }, turns),
    );
    return true;
  }

  await refresh();
  poll(refresh, signal);
  return region;
}
