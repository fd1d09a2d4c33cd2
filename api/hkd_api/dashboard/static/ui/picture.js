// A dataset's pictures. An <img> cannot send the key, so each is fetched as it nears the screen.

import { request } from "../service/api.js";
import { h } from "./dom.js";

const MOST_CUT = 1.6;

export function picture(dataset, split, position, alt, signal) {
  const frame = h("div.picture");
  const watcher = new IntersectionObserver(
    async (changes) => {
      if (!changes.some((change) => change.isIntersecting)) return;
      watcher.disconnect();
      try {
        const response = await request(`datasets/${dataset}/pictures/${split}/${position}`, {
          signal,
        });
        frame.append(imageOf(await response.blob(), alt));
      } catch (error) {
        frame.title = error.message;
      }
    },
    { rootMargin: "200px" },
  );
  watcher.observe(frame);
  signal.addEventListener("abort", () => watcher.disconnect());
  return frame;
}

/** Drawn from a blob, which is let go once it has been read. */
export function imageOf(blob, alt) {
  const src = URL.createObjectURL(blob);
  const release = () => URL.revokeObjectURL(src);
  function onload({ target }) {
    release();
    // A square cut from an elongated picture would hide most of it.
    const sides = [target.naturalWidth, target.naturalHeight];
    target.classList.toggle("uncut", Math.max(...sides) > MOST_CUT * Math.min(...sides));
  }
  return h("img", { src, alt, onload, onerror: release });
}
