// A spec as `path: value` pairs, as `hkd distill --set` takes them.

export function settingsOf(fields, path = []) {
  return Object.entries(fields).flatMap(([name, value]) => {
    if (value === null) return [];
    if (value.constructor === Object) return settingsOf(value, [...path, name]);
    return [[[...path, name].join("."), [value].flat().join(", ")]];
  });
}
