// A calmer line through the losses of single steps.

const reachOf = (points) => Math.floor(points.length / 50);

export const needsSmoothing = (points) => reachOf(points) > 0;

/** A centred average, which narrows towards the start so that the first fall keeps its shape. */
export function smoothed(points) {
  return points.map(([step], index) => {
    const reach = Math.min(reachOf(points), index);
    const window = points.slice(index - reach, index + reach + 1);
    return [step, window.reduce((total, [, loss]) => total + loss, 0) / window.length];
  });
}
