// Numbers and times for reading.

const NONE = "–";
const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NONE : format(value).replace("-", "−"));
};
const short = formatter({ maximumSignificantDigits: 4, signDisplay: "negative" });
const scientific = formatter({ maximumSignificantDigits: 3, notation: "scientific" });

export const count = formatter({ maximumFractionDigits: 0 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });
export const rough = formatter({ maximumSignificantDigits: 3 });

export function number(value) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return scientific(value);
  return size >= 1e4 ? count(value) : short(value);
}

export const signed = (value) => (value > 0 ? "+" : "") + number(value);
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
export const milliseconds = (value) => (value == null ? NONE : `${rough(value)} ms`);
export const moment = (iso) => new Date(iso).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });

export function bytes(size) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${rough(size / 1000 ** step)} ${["bytes", "kB", "MB", "GB"][step]}`;
}
