// Draws the chart of one causal curve: the gain at each speedup, inside the band of its interval.
"use strict";

/** @typedef {{speedup: number, gain: number, low: ?number, high: ?number, runs: number}} CurvePoint */
/** @typedef {[number, number]} GainRange The gains at the bottom and the top of a chart. */

/** @type {(json: string | undefined) => CurvePoint[]} */
const readCurve = (json) =>
  JSON.parse(json ?? "[]").map(([speedup, gain, low, high, runs]) => ({ speedup, gain, low, high, runs }));

/**
 * Returns a range that holds zero and all of `gains`, with some room around them.
 * @type {(gains: number[]) => GainRange}
 */
const rangeAround = (gains) => {
  const [low, high] = [gains.reduce((a, b) => Math.min(a, b), 0), gains.reduce((a, b) => Math.max(a, b), 5)];
  return [low - 0.1 * (high - low), high + 0.1 * (high - low)];
};

/** @type {(point: CurvePoint, subject: string) => string} */
const describeGain = ({ gain, low, high }, subject) =>
  `${subject} ${formatGain(gain)}, ${low === null ? "no interval" : `interval ${formatGain(low)} to ${formatGain(high)}`}`;

/**
 * @param {HTMLElement} container
 * @param {CurvePoint[]} points
 * @param {CurvePoint[]} tail The gains of the 99th percentile, where they were measured.
 * @param {GainRange} range
 */
function drawCurve(container, points, tail, [bottom, top]) {
  const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM, MIN_LABEL_GAP] = [340, 180, 44, 320, 18, 146, 44];
  /** @type {(speedup: number) => number} */
  const x = (speedup) => LEFT + (Math.min(speedup, 100) / 100) * (RIGHT - LEFT);
  /** @type {(gain: number) => number} */
  const y = (gain) => BOTTOM - clamp((gain - bottom) / (top - bottom), -1000, 1000) * (BOTTOM - TOP);
  /** @type {(gain: number) => number} */
  const edgeY = (gain) => clamp(y(gain), TOP, BOTTOM);
  /** @type {(some: CurvePoint[], key: string) => string[]} */
  const corners = (some, key) => [`${x(0)},${y(0)}`, ...some.map((point) => `${x(point.speedup)},${y(point[key])}`)];

  const chart = svgElement("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` });
  /** @type {(text: string, atX: number, atY: number, kind: string) => void} */
  const label = (text, atX, atY, kind) => chart.append(svgElement("text", { x: atX, y: atY, class: kind }, text));
  for (const gain of ticks(bottom, top, 6).values) {
    chart.append(svgElement("path", { d: `M${LEFT},${y(gain)}H${RIGHT}`, class: gain === 0 ? "zero" : "grid" }));
    label(`${gain}%`, LEFT - 6, y(gain) + 4, "end");
  }
  for (const speedup of [0, 25, 50, 75, 100]) label(`${speedup}%`, x(speedup), HEIGHT - 3, "middle");

  // The inner `svg` clips the bands and the lines, so that they keep their true slopes up to the edge.
  const viewBox = `0 ${TOP} ${WIDTH} ${BOTTOM - TOP}`;
  const plot = chart.appendChild(svgElement("svg", { y: TOP, width: WIDTH, height: BOTTOM - TOP, viewBox }));
  for (const [series, kind] of [[tail, "tail"], [points, "mean"]]) {
    const bounded = series.filter((point) => point.low !== null);
    const outline = [...corners(bounded, "high"), ...corners(bounded, "low").reverse()];
    plot.append(svgElement("polygon", { points: outline.join(" "), class: `band ${kind}` }));
    plot.append(svgElement("polyline", { points: corners(series, "gain").join(" "), class: `line ${kind}` }));
  }
  /** @type {(point: CurvePoint, kind: string) => SVGElement} */
  const dot = ({ speedup, gain, low }, kind) => {
    const classes = `dot ${kind} ${low === null ? "hollow" : ""} ${y(gain) === edgeY(gain) ? "" : "beyond"}`;
    return chart.appendChild(svgElement("circle", { cx: x(speedup), cy: edgeY(gain), r: 3, class: classes }));
  };
  tail.forEach((point) => dot(point, "tail"));
  const dots = points.map((point) => dot(point, "mean"));

  // Each value beyond an edge gets a triangle, and its figure where there is room, the furthest first.
  for (const [sign, limit, edge, textY] of [[1, top, TOP, TOP - 8], [-1, bottom, BOTTOM, BOTTOM + 17]]) {
    const ends = [...points, ...tail].map((point) => [x(point.speedup), (sign > 0 ? point.high : point.low) ?? point.gain]);
    const labelled = [];
    for (const [at, value] of ends.filter(([, end]) => sign * end > sign * limit).sort((a, b) => sign * (b[1] - a[1]))) {
      chart.append(svgElement("path", { d: `M${at - 4},${edge}h8l-4,${-6 * sign}z`, class: "cut" }));
      if (labelled.some((other) => Math.abs(other - at) < MIN_LABEL_GAP)) continue;
      labelled.push(at);
      label(formatGain(value), at, textY, "middle cut-value");
    }
  }

  container.replaceChildren(chart);
  explainMarks(chart, {
    label: "Gain by speedup",
    count: points.length,
    at: (across) => {
      const distances = points.map((point) => Math.abs(x(point.speedup) - across * WIDTH));
      return distances.indexOf(Math.min(...distances));
    },
    position: (mark) => [x(points[mark].speedup) / WIDTH, edgeY(points[mark].gain) / HEIGHT],
    describe: (mark) => {
      const [point, inTail] = [points[mark], tail.find((other) => other.speedup === points[mark].speedup)];
      const gains = [describeGain(point, "Gain"), inTail && describeGain(inTail, "Gain in p99")];
      return [`${point.speedup}% faster`, ...gains, formatCount(point.runs, "experiment")];
    },
    highlight: (mark) => dots.forEach((one, index) => one.setAttribute("r", index === mark ? "5" : "3")),
  });
}
