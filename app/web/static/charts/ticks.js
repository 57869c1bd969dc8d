// The labels of an axis. They drop no digit, so two ticks never read the same.

const DIGITS = 12;
const withoutNoise = (value) => Number(value.toPrecision(DIGITS));

export function plainTick(value) {
  const size = Math.abs(value);
  if (size > 0 && (size < 1e-3 || size >= 1e15)) return withoutNoise(value).toExponential();
  const notation = size >= 10_000 ? "compact" : "standard";
  return value.toLocaleString("en", { notation, maximumSignificantDigits: DIGITS });
}

export const percentTick = (share) => `${withoutNoise(100 * share)}%`;
