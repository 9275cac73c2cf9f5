// Draws the bar charts: histograms of durations, and the times of numbered runs or ranks.
"use strict";

/**
 * @typedef {object} Bars
 * @property {string} label
 * @property {number[]} heights
 * @property {[string, string]} ends The labels of the left and the right end.
 * @property {(bar: number) => string[]} describe
 */

/**
 * @param {[number, number, number][]} bins The shortest and the longest duration of each bin, and its count.
 * @returns {Bars}
 */
function histogramBars(bins) {
  const heights = bins.map(([, , count]) => count);
  /** @type {(end: number) => number} */
  const sumTo = (end) => heights.slice(0, end).reduce((sum, count) => sum + count, 0);
  const total = sumTo(bins.length);
  return {
    label: "Histogram of durations",
    heights,
    ends: [formatTime(bins[0][0]), formatTime(bins.at(-1)[1])],
    describe: (bar) => [
      `${formatTime(bins[bar][0])} to ${formatTime(bins[bar][1])}`,
      `${heights[bar]} of ${total}, ${formatShare(heights[bar], total)}`,
      `${formatShare(total - sumTo(bar + 1), total)} take longer`,
    ],
  };
}

/** @type {(noun: string, times: [number, number][]) => Bars} */
const numberedBars = (noun, times) => ({
  label: `Time of each ${noun.toLowerCase()}`,
  heights: times.map(([, ns]) => ns),
  ends: [String(times[0][0]), String(times.at(-1)[0])],
  describe: (bar) => [`${noun} ${times[bar][0]}`, formatTime(times[bar][1])],
});

/**
 * Draws the charts inside `parent` that are not drawn yet.
 * @param {Element} parent
 */
function drawBars(parent) {
  for (const chart of parent.querySelectorAll(".bars:empty")) {
    const { histogram, noun, times } = chart.dataset;
    const { label, heights, ends, describe } = histogram
      ? histogramBars(JSON.parse(histogram))
      : numberedBars(noun, JSON.parse(times));
    const [count, tallest] = [heights.length, Math.max(1, ...heights)];
    const bars = heights.map((height) =>
      element("i", { class: height > 0 ? "used" : "", style: `--height:${(100 * height) / tallest}%` }),
    );
    const plot = element("div", { class: "plot" }, ...bars);
    chart.append(plot, element("div", { class: "ends" }, ...ends.map((text) => element("span", {}, text))));
    explainMarks(plot, {
      label,
      count,
      describe,
      at: (x) => Math.floor(x * count),
      position: (bar) => [(bar + 0.5) / count, 1],
      highlight: (mark) => bars.forEach((bar, index) => bar.classList.toggle("current", index === mark)),
    });
  }
}

document.querySelectorAll("figure").forEach(drawBars);
