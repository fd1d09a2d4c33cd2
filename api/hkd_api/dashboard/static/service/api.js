// Requests to the HTTP API. Paths are relative, so the page also works under a proxy's prefix.

import { forgetKey, storedKey } from "./key.js";

export class Problem extends Error {
  /** `status` is 0 where no answer came. */
  constructor(status, text = "") {
    let fields = {};
    try {
      fields = JSON.parse(text);
    } catch {
      // A proxy's error page.
    }
    super(
      fields.detail ??
        (status ? `The service answered ${status}.` : "The service does not answer."),
    );
    this.status = status;
  }

  get isPassing() {
    return this.status === 0 || this.status >= 500;
  }
}

function refusal(status, text, key) {
  if (status === 401 && key === storedKey()) forgetKey();
  return new Problem(status, text);
}

export async function request(path, { key = storedKey(), headers, ...options } = {}) {
  let response;
  try {
    response = await fetch(path, {
      ...options,
      headers: { Authorization: `Bearer ${key}`, ...headers },
    });
  } catch (error) {
    throw options.signal?.aborted ? error : new Problem(0);
  }
  if (!response.ok) throw refusal(response.status, await response.text(), key);
  return response;
}

export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

export async function post(path, options) {
  return (await request(path, { method: "POST", ...options })).json();
}

export function remove(path) {
  return request(path, { method: "DELETE" });
}

/** The items of all pages of a list. */
export async function all(path, signal) {
  const items = [];
  for (let after = ""; after !== null;) {
    const page = await get(
      `${path}?limit=1000${after && `&after=${encodeURIComponent(after)}`}`,
      signal,
    );
    items.push(...page.items);
    after = page.next;
  }
  return items;
}

/** Unlike `fetch`, this tells how much has been sent. */
export function upload(path, body, onProgress) {
  return new Promise((resolve, reject) => {
    const [sending, key] = [new XMLHttpRequest(), storedKey()];
    sending.open("POST", path);
    sending.setRequestHeader("Authorization", `Bearer ${key}`);
    sending.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    sending.onloadend = () =>
      sending.status === 202
        ? resolve(JSON.parse(sending.responseText))
        : reject(refusal(sending.status, sending.responseText, key));
    sending.send(body);
  });
}
