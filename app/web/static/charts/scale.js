// Maps values to pixels, with round numbers for ticks.

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
}

function multiples(step, low, high) {
  const [first, last] = [Math.ceil(low / step - 1e-9), Math.floor(high / step + 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

const projection = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);

/** With `widen`, the ends move out to the next tick. */
export function linearScale([low, high], [from, to], { ticks, widen = false, whole = false }) {
  if (high - low <= Math.abs(high) * 1e-9) high = low + (Math.abs(low) || 1);
  const step = Math.max(roundStep((high - low) / ticks), whole ? 1 : 0);
  if (widen) [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  return { at: projection(low, high, from, to), ticks: multiples(step, low, high) };
}

export function logScale([low, high], range, { ticks }) {
  const powers = linearScale([Math.log10(low), Math.log10(high)], range, { ticks, widen: true, whole: true });
  return { at: (value) => powers.at(Math.log10(value)), ticks: powers.ticks.map((power) => 10 ** power) };
}
