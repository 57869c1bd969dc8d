// The values of a plot's series at one position.

import { html } from "../dom.js";
import { count } from "../format.js";

export const nearest = (points, x) =>
  points.reduce((best, point) => (Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best));

/** Each named series that reaches `x`, with its nearest point. */
export function pointsAt(series, x) {
  return series
    .filter(({ name, points }) => name && points[0][0] <= x && x <= points.at(-1)[0])
    .map((one) => ({ ...one, point: nearest(one.points, x) }));
}

/** A value from another position than `x` names its own. */
export function readout(found, x, unit, format) {
  const line = ({ name, style, point: [at, value] }) =>
    html(
      "li",
      html(`span.key.${style}`, html("bdi", name)),
      at !== x && html("span.hint", ` at ${unit} ${count(at)}`),
      html("b", format(value)),
    );
  return [html("strong", `${unit} ${count(x)}`), html("ul", found.map(line))];
}
