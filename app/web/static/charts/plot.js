// Lines and dots over a whole-numbered axis. The legend reads out the values under the pointer or the arrow keys.

import { fill, html, svg } from "../dom.js";
import { compact, count, figure } from "../format.js";
import { linearScale, logScale } from "./scale.js";

const MARGIN = { top: 10, right: 14, bottom: 24, left: 46 };
const MOST_MARKED_POINTS = 40;
const KEY_MOVES = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

function plainTick(value) {
  const size = Math.abs(value);
  if (size > 0 && (size < 1e-3 || size >= 1e12)) return value.toExponential(1).replace(".0", "");
  return size >= 10_000 ? compact(value) : String(Number(value.toPrecision(5)));
}

const nearest = (points, x) =>
  points.reduce((best, point) => (Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best));

export class Plot {
  #image;
  #legend = html("div.legend");
  #cursor = svg("g.cursor");
  #options;
  #series = [];
  #scales = null;
  #pointed = null;

  constructor({ label, unit, height = 220, format = figure, tick = plainTick, includeZero = false }) {
    this.#options = { unit, height, format, tick, includeZero, log: false };
    this.#image = svg("svg", {
      height,
      role: "img",
      tabindex: 0,
      "aria-label": label,
      onpointermove: (event) => this.#pointAt(event),
      onpointerleave: () => this.#readOut(null),
      onblur: () => this.#readOut(null),
      onkeydown: (event) => this.#move(event),
    });
    this.element = html("div.plot", this.#legend, this.#image);
    new ResizeObserver(() => this.#draw()).observe(this.#image);
  }

  /** Each series has `points` as `[x, y]`, a CSS `style`, and a `name` if it is in the legend. */
  show(series, options = {}) {
    Object.assign(this.#options, options);
    const isDrawable = ([, y]) => Number.isFinite(y) && (y > 0 || !this.#options.log);
    this.#series = series
      .map((one) => ({ ...one, points: one.points.filter(isDrawable) }))
      .filter((one) => one.points.length);
    this.#draw();
  }

  #draw() {
    const [width, { height, log, includeZero, tick }] = [this.#image.clientWidth, this.#options];
    const all = this.#series.flatMap((one) => one.points);
    if (!width || !all.length) {
      this.#scales = null;
      fill(this.#legend);
      return fill(this.#image, svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "No figures yet"));
    }
    const extent = (values) => [Math.min(...values), Math.max(...values)];
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const heights = [...all.map(([, y]) => y), ...(includeZero && !log ? [0] : [])];
    const x = linearScale(extent([0, ...all.map(([at]) => at)]), [MARGIN.left, right], {
      ticks: width / 70,
      whole: true,
    });
    const y = (log ? logScale : linearScale)(extent(heights), [bottom, MARGIN.top], { ticks: 5, widen: true });
    this.#scales = { x, y };
    fill(
      this.#image,
      y.ticks.map((value) => [
        svg("line.grid", { x1: MARGIN.left, x2: right, y1: y.at(value), y2: y.at(value) }),
        svg("text", { x: MARGIN.left - 8, y: y.at(value) + 4, "text-anchor": "end" }, tick(value)),
      ]),
      x.ticks.map((value) => svg("text", { x: x.at(value), y: height - 4, "text-anchor": "middle" }, compact(value))),
      this.#series.map((one) => this.#paths(one)),
      this.#cursor,
    );
    this.#readOut(this.#pointed);
  }

  #place = ([x, y]) => `${this.#scales.x.at(x).toFixed(1)} ${this.#scales.y.at(y).toFixed(1)}`;

  #paths({ points, style, marked, scattered }) {
    const places = points.map(this.#place);
    const withDots = scattered || points.length === 1 || (marked && points.length <= MOST_MARKED_POINTS);
    return [
      !scattered && svg(`path.line.${style}`, { d: `M${places.join("L")}` }),
      withDots && svg(`path.dots.${style}`, { d: places.map((place) => `M${place}h0`).join("") }),
    ];
  }

  #pointAt(event) {
    if (!this.#scales) return;
    const pixel = event.clientX - this.#image.getBoundingClientRect().left;
    this.#readOut(
      nearest(
        this.#series[0].points.map(([x]) => [this.#scales.x.at(x), x]),
        pixel,
      )[1],
    );
  }

  #move(event) {
    if (!(event.key in KEY_MOVES) || !this.#scales) return;
    event.preventDefault();
    const { points } = this.#series[0];
    const index = points.indexOf(nearest(points, this.#pointed ?? points.at(-1)[0]));
    const stride = Math.ceil(points.length / 50);
    this.#readOut(points[Math.max(0, Math.min(points.length - 1, index + stride * KEY_MOVES[event.key]))][0]);
  }

  #readOut(x) {
    this.#pointed = x;
    if (!this.#scales) return;
    const { unit, format, height } = this.#options;
    const named = this.#series.filter((one) => one.name);
    const entry = ({ name, style, points }) =>
      html(`span.key.${style}`, name, x != null && html("b", format(nearest(points, x)[1])));
    fill(this.#legend, named.map(entry), html("span.position", x == null ? `by ${unit}` : `${unit} ${count(x)}`));
    if (x == null) return fill(this.#cursor);
    const pixel = this.#scales.x.at(x);
    fill(
      this.#cursor,
      svg("line", { x1: pixel, x2: pixel, y1: MARGIN.top, y2: height - MARGIN.bottom }),
      named.map(({ style, points }) => svg(`path.dots.${style}`, { d: `M${this.#place(nearest(points, x))}h0` })),
    );
  }
}
