// Formats numbers as the rest of the report does, and chooses the ticks of an axis.
"use strict";

const TIME_UNITS = ["ns", "us", "ms", "s"];

/**
 * Formats `value` to about three digits, in the largest of `units` that it reaches.
 * @type {(value: number, step: number, units: string[]) => string}
 */
const formatScaled = (value, step, units) => {
  const power = Math.max(0, units.findLastIndex((_, index) => value >= step ** index));
  const scaled = value / step ** power;
  return `${scaled.toFixed(power === 0 || scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2)} ${units[power]}`;
};

/** @type {(ns: number) => string} */
const formatTime = (ns) => formatScaled(ns, 1000, TIME_UNITS);

/**
 * Formats a moment with enough digits to tell it from one that is `resolutionNs` later.
 * @type {(ns: number, resolutionNs: number) => string}
 */
const formatMoment = (ns, resolutionNs) => {
  const power = clamp(Math.floor(Math.log10(Math.max(ns, resolutionNs, 1)) / 3), 0, 3);
  const decimals = clamp(3 * power - Math.floor(Math.log10(Math.max(resolutionNs, 1))), 0, 9);
  return `${(ns / 1000 ** power).toFixed(decimals)} ${TIME_UNITS[power]}`;
};

/** @type {(bytes: number) => string} */
const formatSize = (bytes) => formatScaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @type {(part: number, whole: number) => string} */
const formatShare = (part, whole) => {
  const percent = whole > 0 ? (100 * part) / whole : 0;
  if (percent === 0 || percent >= 0.1) return `${percent.toFixed(1)}%`;
  return percent >= 0.001 ? `${percent.toFixed(3)}%` : "<0.001%";
};

/** @type {(percent: number) => string} */
const formatGain = (percent) => (Math.abs(percent) < 0.05 ? "0.0%" : `${percent > 0 ? "+" : ""}${percent.toFixed(1)}%`);

/** @type {(count: number, noun: string) => string} */
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Returns the multiples of a round step from `low` to `high`, with at most `most` steps between them.
 * @type {(low: number, high: number, most: number) => {step: number, values: number[]}}
 */
const ticks = (low, high, most) => {
  const least = (high - low) / most;
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= least);
  const first = Math.ceil(low / step);
  const values = Array.from({ length: most + 1 }, (_, index) => (first + index) * step);
  return { step, values: values.filter((value) => value <= high) };
};
