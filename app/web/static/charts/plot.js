// Lines and dots over a whole-numbered axis. A pointer, a finger or the arrow keys read out the values.

import { fill, html, svg } from "../dom.js";
import { figure } from "../format.js";
import { nearest, pointsAt, readout } from "./readout.js";
import { linearScale, logScale } from "./scale.js";
import { plainTick } from "./ticks.js";

const MARGIN = { top: 10, bottom: 24 };
const LABEL_GAP = 8;
const MOST_MARKED_POINTS = 40;
const SNAP_PIXELS = 8;
const KEY_MOVES = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const extent = (values) => [Math.min(...values), Math.max(...values)];
const isDotted = ({ points, marked }) => points.length === 1 || (marked && points.length <= MOST_MARKED_POINTS);
const positionsOf = (series) =>
  [...new Set(series.flatMap((one) => one.points.map(([x]) => x)))].sort((one, other) => one - other);

/** How many digits more than usual it takes to tell the values of a narrow range apart. */
function extraDigits([low, high]) {
  if (high === low) return 0;
  const shared = Math.floor(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low)));
  return Math.min(Math.max(shared - 1, 0), 6);
}

export class Plot {
  #image;
  #legend = html("div.legend");
  #readout = html("div.readout", { role: "status" });
  #cursor = svg("g.cursor");
  #options;
  #series = [];
  #scales = null;
  #extraDigits = 0;
  #pointed = null;

  constructor({ label, unit, height = 220, format = figure, tick = plainTick, includeZero = false }) {
    this.#options = { unit, height, format, tick, includeZero, log: false };
    this.#image = svg("svg", {
      height,
      role: "img",
      tabindex: 0,
      "aria-label": label,
      onpointerdown: (event) => this.#pointAt(event),
      onpointermove: (event) => this.#pointAt(event),
      // A finger leaves as soon as it is lifted, and only then can the values under it be read.
      onpointerleave: (event) => event.pointerType === "mouse" && this.#readOut(null),
      onpointercancel: () => this.#readOut(null),
      onblur: () => this.#readOut(null),
      onkeydown: (event) => this.#move(event),
    });
    this.element = html("div.plot", this.#legend, html("div.canvas", this.#image, this.#readout));
    new ResizeObserver(() => this.#draw()).observe(this.#image);
  }

  /**
   * Each series has `points` as `[x, y]` from left to right, a CSS `style`, and a `name` if it is in the legend.
   * With the option `firstOnTop`, earlier series cover later ones.
   */
  show(series, options = {}) {
    Object.assign(this.#options, options);
    const isDrawable = ([, y]) => Number.isFinite(y) && (y > 0 || !this.#options.log);
    this.#series = series
      .map((one) => ({ ...one, points: one.points.filter(isDrawable) }))
      .filter((one) => one.points.length);
    const keys = this.#series.map(({ name, style }) => name && html(`span.key.${style}`, html("bdi", name)));
    fill(this.#legend, keys, keys.length > 0 && html("span.position", `by ${this.#options.unit}`));
    this.#draw();
  }

  #draw() {
    const width = this.#image.clientWidth;
    const { height, log, includeZero, tick, firstOnTop } = this.#options;
    const values = this.#series.flatMap((one) => one.points.map(([, y]) => y));
    if (!width || !values.length) {
      this.#scales = null;
      fill(this.#readout);
      return fill(this.#image, svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "No figures yet"));
    }
    this.#extraDigits = extraDigits(extent(values));
    if (includeZero && !log) values.push(0);
    const scale = log ? logScale : linearScale;
    const y = scale(extent(values), [height - MARGIN.bottom, MARGIN.top], { ticks: 5, widen: true });

    const last = positionsOf(this.#series).at(-1);
    const left = this.#widest(y.ticks.map(tick)) + LABEL_GAP + 1;
    const right = width - this.#widest(["8,888"]) / 2;
    const x = linearScale([0, last], [left, right], { ticks: (right - left) / 60, whole: true });
    this.#scales = { x, y };
    fill(
      this.#image,
      y.ticks.map((value) => [
        svg("line.grid", { x1: left, x2: right, y1: y.at(value), y2: y.at(value) }),
        svg("text", { x: left - LABEL_GAP, y: y.at(value) + 4, "text-anchor": "end" }, tick(value)),
      ]),
      x.ticks.map((value) => svg("text", { x: x.at(value), y: height - 4, "text-anchor": "middle" }, plainTick(value))),
      (firstOnTop ? this.#series.toReversed() : this.#series).map((one) => this.#paths(one)),
      this.#cursor,
    );
    this.#readOut(this.#pointed);
  }

  /** Measured, since the font differs from one device to the next. */
  #widest(labels) {
    const texts = labels.map((label) => svg("text", label));
    fill(this.#image, texts);
    return Math.ceil(Math.max(...texts.map((text) => text.getComputedTextLength())));
  }

  #place = ([x, y]) => `${this.#scales.x.at(x).toFixed(1)} ${this.#scales.y.at(y).toFixed(1)}`;

  #paths(series) {
    const { points, style, scattered } = series;
    const places = points.map(this.#place);
    return [
      !scattered && svg(`path.line.${style}`, { d: `M${places.join("L")}` }),
      (scattered || isDotted(series)) && svg(`path.dots.${style}`, { d: places.map((at) => `M${at}h0`).join("") }),
    ];
  }

  /** A dot attracts the pointer, which would seldom hit its step among hundreds. */
  #pointAt(event) {
    if (!this.#scales) return;
    const pixel = event.clientX - this.#image.getBoundingClientRect().left;
    const placed = (series) => positionsOf(series).map((x) => [this.#scales.x.at(x), x]);
    const dots = placed(this.#series.filter(isDotted)).filter(([at]) => Math.abs(at - pixel) <= SNAP_PIXELS);
    const [, x] = nearest(dots.length ? dots : placed(this.#series), pixel);
    this.#readOut(x);
  }

  #move(event) {
    if (!(event.key in KEY_MOVES) || !this.#scales) return;
    event.preventDefault();
    const positions = positionsOf(this.#series);
    const index = positions.findLastIndex((x) => x <= (this.#pointed ?? Infinity));
    const stride = Math.ceil(positions.length / 50);
    this.#readOut(positions[Math.max(0, Math.min(positions.length - 1, index + stride * KEY_MOVES[event.key]))]);
  }

  #readOut(x) {
    this.#pointed = x;
    const found = x == null || !this.#scales ? [] : pointsAt(this.#series, x);
    if (!found.length) {
      fill(this.#readout);
      return fill(this.#cursor);
    }
    const { unit, format, height } = this.#options;
    const pixel = this.#scales.x.at(x);
    const precisely = (value) => format(value, { extraDigits: this.#extraDigits });
    fill(this.#readout, readout(found, x, unit, precisely));
    this.#readout.classList.toggle("left", pixel > this.#image.clientWidth / 2);
    fill(
      this.#cursor,
      svg("line", { x1: pixel, x2: pixel, y1: MARGIN.top, y2: height - MARGIN.bottom }),
      found.map(({ style, point }) => svg(`path.dots.${style}`, { d: `M${this.#place(point)}h0` })),
    );
  }
}
