// A folder as a tar archive. The Blob only refers to the files, so the browser reads them as it sends.

const BLOCK = 512;
const encoder = new TextEncoder();

/** `files` is a list of [path, File]. */
export function tar(files) {
  const members = files.flatMap(([path, file]) => [
    ...member("x", paxPath(path)),
    ...member("0", file),
  ]);
  return new Blob([...members, new Uint8Array(2 * BLOCK)]);
}

// The path goes in a PAX record, which takes any length and alphabet, and counts its own digits.
function paxPath(path) {
  const text = ` path=${path}\n`;
  const bytes = encoder.encode(text).length;
  const length = bytes + String(bytes + String(bytes).length).length;
  return encoder.encode(length + text);
}

function member(type, content) {
  const size = content.size ?? content.length;
  const header = new Uint8Array(BLOCK);
  const write = (at, text) => header.set(encoder.encode(text), at);
  const octal = (number, digits) => number.toString(8).padStart(digits, "0");
  write(0, "file");
  write(100, octal(0o644, 7));
  write(124, octal(size, 12));
  write(148, " ".repeat(8));
  write(156, type);
  write(257, "ustar\u000000");
  const checksum = header.reduce((sum, byte) => sum + byte);
  write(148, `${octal(checksum, 6)}\0`);
  return [header, content, new Uint8Array(-size & (BLOCK - 1))];
}
