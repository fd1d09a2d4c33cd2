// The key that this browser signed in with. A change is announced as `keychange` on the window.

const NAME = "hkd-key";

// Another tab has signed in or out. A key of this tab's own is not affected.
addEventListener("storage", () => {
  if (!sessionStorage.getItem(NAME)) dispatchEvent(new Event("keychange"));
});

export function storedKey() {
  return sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);
}

export function keepKey(key, { remember }) {
  sessionStorage.removeItem(NAME);
  (remember ? localStorage : sessionStorage).setItem(NAME, key);
  dispatchEvent(new Event("keychange"));
}

export function forgetKey() {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
  dispatchEvent(new Event("keychange"));
}
