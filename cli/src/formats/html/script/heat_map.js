// Draws the heat maps of memory samples, each with its axes and its colour scale.
"use strict";

/** @typedef {{unit: string, first: number, last: number, step: number, cells: number}} HeatAxis */

/** @type {(axis: HeatAxis, value: number) => string} */
const formatOnAxis = ({ unit, step }, value) => {
  if (unit === "time") return formatMoment(value, step);
  return unit === "offset" ? formatSize(value) : String(value);
};

/** @type {(axis: HeatAxis, cell: number) => string} */
const describeCell = (axis, cell) => {
  const ends = [axis.first + cell * axis.step, Math.min(axis.first + (cell + 1) * axis.step - 1, axis.last)];
  return `${axis.unit} ${[...new Set(ends.map((value) => formatOnAxis(axis, value)))].join(" to ")}`;
};

/** @param {HTMLElement} figure */
function drawHeatMap(figure) {
  const MIN_OPACITY = 0.15;
  /** @type {{x: HeatAxis, y: HeatAxis, counts: number[]}} */
  const { x, y, counts } = JSON.parse(figure.dataset.grid);
  const [most, total] = [Math.max(1, ...counts), counts.reduce((sum, count) => sum + count, 0)];
  /** @type {(count: number) => string} */
  const colour = (count) => `rgb(232 110 10 / ${1 - ((1 - MIN_OPACITY) * (most - count)) / Math.max(most - 1, 1)})`;
  /** @type {(cell: number) => [number, number]} */
  const place = (cell) => [cell % x.cells, Math.floor(cell / x.cells)];

  // Each cell is one pixel of the canvas, which the style sheet enlarges.
  const canvas = element("canvas", { width: x.cells, height: y.cells });
  const context = canvas.getContext("2d");
  counts.forEach((count, cell) => {
    context.fillStyle = colour(count);
    if (count > 0) context.fillRect(...place(cell), 1, 1);
  });
  const cursor = element("i", { hidden: "", style: `width:${100 / x.cells}%;height:${100 / y.cells}%` });
  const plot = element("div", { class: "plot" }, canvas, cursor);
  /** @type {(axis: HeatAxis, kind: string) => HTMLElement} */
  const labels = (axis, kind) => {
    const values = [axis.first, axis.last].map((value) => formatOnAxis(axis, value));
    return element("div", { class: `ends ${kind}` }, ...[values[0], axis.unit, values[1]].map((text) => element("span", {}, text)));
  };
  const gradient = element("i", { style: `background:linear-gradient(to right,${colour(1)},${colour(most)})` });
  const scale = element("div", { class: "scale" }, "1", gradient, `${formatCount(most, "sample")} in a cell`);
  figure.append(labels(y, "down"), plot, labels(x, "across"), scale);

  explainMarks(plot, {
    label: figure.firstChild.textContent,
    count: counts.length,
    columns: x.cells,
    first: Math.max(0, counts.indexOf(most)),
    at: (across, down) => Math.floor(down * y.cells) * x.cells + Math.floor(across * x.cells),
    position: (cell) => [(place(cell)[0] + 1) / x.cells, (place(cell)[1] + 1) / y.cells],
    describe: (cell) => [
      `${formatCount(counts[cell], "sample")}, ${formatShare(counts[cell], total)}`,
      describeCell(x, place(cell)[0]),
      describeCell(y, place(cell)[1]),
    ],
    highlight: (cell) => {
      cursor.hidden = cell === null;
      cursor.style.left = `${(100 * place(cell ?? 0)[0]) / x.cells}%`;
      cursor.style.top = `${(100 * place(cell ?? 0)[1]) / y.cells}%`;
    },
  });
}

document.querySelectorAll(".heat-map").forEach(drawHeatMap);
