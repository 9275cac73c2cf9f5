// The tooltip that gives the figures of a chart, for the pointer and for the keyboard.
"use strict";

const tooltip = (() => {
  const MARGIN = 8;
  const box = document.body.appendChild(element("div", { id: "tooltip", role: "status", hidden: "" }));

  /**
   * Shows a heading and further lines near a point of the window. Empty lines are left out.
   * @type {(lines: string[], x: number, y: number) => void}
   */
  const show = ([heading, ...rest], x, y) => {
    box.replaceChildren(element("b", {}, heading), ...rest.filter(Boolean).map((line) => element("div", {}, line)));
    box.hidden = false;
    box.style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = box;
    const top = y + 2 * MARGIN + height < innerHeight ? y + 2 * MARGIN : y - MARGIN - height;
    box.style.left = `${scrollX + clamp(x + MARGIN, MARGIN, document.documentElement.clientWidth - width - MARGIN)}px`;
    box.style.top = `${scrollY + top}px`;
  };
  const hide = () => {
    box.hidden = true;
  };
  document.addEventListener("keydown", ({ key }) => key === "Escape" && hide());
  return { show, hide };
})();

/**
 * @typedef {object} Marks The points, bars or cells of a chart. Positions are fractions of the chart's size.
 * @property {string} label What the chart shows, for a screen reader.
 * @property {number} count
 * @property {number} [columns] The number of marks in a row, if they form a grid.
 * @property {number} [first] The mark that the keyboard starts at.
 * @property {(x: number, y: number) => number} at The mark nearest to a position.
 * @property {(mark: number) => [number, number]} position
 * @property {(mark: number) => string[]} describe
 * @property {(mark: number | null) => void} highlight
 */

/**
 * Shows the figures of the mark under the pointer, or of the mark that the arrow keys have reached.
 * @param {Element} chart
 * @param {Marks} marks
 */
function explainMarks(chart, marks) {
  let current = marks.first ?? 0;
  /** @type {(mark: number) => void} */
  const show = (mark) => {
    current = clamp(mark, 0, marks.count - 1);
    const [{ left, top, width, height }, [x, y]] = [chart.getBoundingClientRect(), marks.position(current)];
    marks.highlight(current);
    tooltip.show(marks.describe(current), left + x * width, top + y * height);
  };
  /** @type {(event: PointerEvent) => void} */
  const follow = ({ clientX, clientY }) => {
    const { left, top, width, height } = chart.getBoundingClientRect();
    show(marks.at(clamp((clientX - left) / width, 0, 0.9999), clamp((clientY - top) / height, 0, 0.9999)));
  };
  const hide = () => {
    marks.highlight(null);
    tooltip.hide();
  };
  /** @type {(step: number) => () => void} */
  const move = (step) => () => show(current + step >= 0 && current + step < marks.count ? current + step : current);
  fillElement(chart, { tabindex: 0, role: "application", "aria-label": `${marks.label}. Arrow keys give figures.` }, []);
  chart.addEventListener("pointermove", follow);
  chart.addEventListener("pointerdown", follow);
  chart.addEventListener("focus", () => show(current));
  chart.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || hide());
  chart.addEventListener("blur", hide);
  const vertical = marks.columns ? { ArrowUp: move(-marks.columns), ArrowDown: move(marks.columns) } : {};
  onKeys(chart, { ArrowLeft: move(-1), ArrowRight: move(1), Home: () => show(0), End: () => show(Infinity), ...vertical });
}
