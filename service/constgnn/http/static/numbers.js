// Reading, stepping and writing numbers.
export const count = (value) => value.toLocaleString("en-US");
export const counted = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
export const compact = new Intl.NumberFormat("en-US", { notation: "compact" }).format;
export const megabytes = (bytes) => `${significant(bytes / 1e6, 2).toLocaleString("en-US", { maximumSignificantDigits: 2 })} MB`;
export const significant = (value, digits = 3) => Number(value.toPrecision(digits));
export const percent = (share) => `${significant(100 * share, 12)}%`;

export function rounded(value) {
  const near = significant(value);
  return near && near < 1e-4 ? near.toExponential() : String(near);
}

// A bound rounded down would promise more than was proven.
export function roundedUp(bound) {
  const near = significant(bound);
  return rounded(near >= bound ? near : near + 10 ** (Math.floor(Math.log10(bound)) - 2));
}

// A comma is a decimal mark, since many keyboards offer no other.
export function parse(name, typed, wanted = "a number that is not negative, such as 0.05") {
  const text = typed.trim();
  if (/^[1-9]\d{0,2},\d{3}$/.test(text)) {
    throw new Error(`${name} is unclear: write ${text.replace(",", ".")} or ${text.replace(",", "")}.`);
  }
  const value = /^(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text.replace(",", ".")) : NaN;
  if (!Number.isFinite(value)) throw new Error(`${name} must be ${wanted}.`);
  return value;
}

// The next of ..., 0.05, 0.1, 0.2, 0.5, 1, ... upwards (+1) or downwards (-1).
export function step(value, direction) {
  if (!value) return direction > 0 ? 0.001 : 0;
  const power = Math.floor(Math.log10(value));
  const steps = [0.5, 1, 2, 5, 10, 20].map((digit) => Number(`${digit}e${power}`));
  return (direction > 0 ? steps.find((each) => each > value) : steps.findLast((each) => each < value)) ?? value;
}

// Semicolons or spaces separate them, since a comma may be a decimal mark.
export function parseFeatures(typed) {
  const parts = typed.split(/,?[\s;]+/).filter(Boolean);
  return parts.map((part) => (part.startsWith("-") ? -1 : 1) * parse("A feature", part.replace(/^-/, ""), "a number, with ; between features"));
}
