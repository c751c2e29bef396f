// The tables that the user chooses.

const HEAD_BYTES = 4_000_000;
const NEWLINE = 10;
const QUOTE = 34;

/** The file that each version was trained on in this tab, by reference. */
export const trainingFiles = new Map();

/** A long text file's first whole rows. Other formats cannot be cut. */
export async function headOf(file) {
  if (file.size <= HEAD_BYTES) return file;
  const head = new Uint8Array(await file.slice(0, HEAD_BYTES).arrayBuffer());
  if (head.includes(0)) return file;
  let end = 0;
  let isQuoted = false;
  head.forEach((byte, at) => {
    if (byte === QUOTE) isQuoted = !isQuoted;
    else if (byte === NEWLINE && !isQuoted) end = at + 1;
  });
  return end ? file.slice(0, end, file.type) : file;
}
