// Paints the rows of the timeline that are in view. Everything but the events is HTML, so the canvas needs no theme.
"use strict";

const TIMELINE_ROW_HEIGHT = 21;

/**
 * @typedef {object} TimelineView
 * @property {number} from The time at the left edge.
 * @property {number} to The time at the right edge.
 * @property {boolean[]} isWanted By name: whether the search matches it.
 * @property {number[]} gridTimes
 */

class TimelineCanvas {
  static #BAR_HEIGHT = 17;
  static #MIN_LABELLED_WIDTH = 24;
  static #CHARACTER_WIDTH = 6.7;
  static #UNWANTED = "#8884";

  /**
   * Fills `scroller` with the label of each track, room for its rows, and the canvas.
   * @param {HTMLElement} scroller
   * @param {TimelineEvents} events
   * @param {{tracks: {label: string, rows: number}[], classes: [string, string][]}} data
   */
  constructor(scroller, events, { tracks, classes }) {
    const LABEL_HEIGHT = 20;
    Object.assign(this, { scroller, events, canvas: element("canvas") });
    /** @type {string[]} The colour of each class, and then that of the events which a search does not match. */
    this.colours = [...classes.map(([, colour]) => colour), TimelineCanvas.#UNWANTED];
    /** @type {number[]} The top of each row, in pixels. */
    this.tops = [];
    let height = 0;
    for (const { label, rows } of tracks) {
      const trackHeight = LABEL_HEIGHT + rows * TIMELINE_ROW_HEIGHT;
      for (let row = 0; row < rows; row++) this.tops.push(height + LABEL_HEIGHT + row * TIMELINE_ROW_HEIGHT);
      scroller.append(element("div", { class: "track", style: `height:${trackHeight}px` }, label));
      height += trackHeight;
    }
    scroller.append(this.canvas);
  }

  /**
   * @param {TimelineView} view
   * @param {number} selected An event to outline, or -1.
   */
  paint(view, selected) {
    const { clientWidth: width, clientHeight: height, scrollTop } = this.scroller;
    const { canvas, events, tops } = this;
    [canvas.width, canvas.height] = [width, height].map((pixels) => Math.round(pixels * devicePixelRatio));
    canvas.style.cssText = `top:${scrollTop}px;height:${height}px`;
    const context = canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, -scrollTop * devicePixelRatio);
    context.font = "11px ui-monospace, 'DejaVu Sans Mono', monospace";
    /** @type {(time: number) => number} */
    const x = (time) => clamp(((time - view.from) * width) / (view.to - view.from), -2, width + 2);
    context.fillStyle = "#8883";
    for (const time of view.gridTimes) context.fillRect(Math.floor(x(time)), scrollTop, 1, height);
    events.rows.forEach((row, index) => {
      const isInView = tops[index] + TIMELINE_ROW_HEIGHT > scrollTop && tops[index] < scrollTop + height;
      if (isInView) this.#paintRow(context, view, row, tops[index], width);
    });
    if (selected < 0) return;
    const [left, right] = [x(events.start[selected]), x(events.start[selected] + events.duration[selected])];
    Object.assign(context, { strokeStyle: "#e0218a", lineWidth: 2 });
    context.strokeRect(left - 1, tops[events.rowOf(selected)] - 1, right - left + 2, TimelineCanvas.#BAR_HEIGHT + 2);
  }

  /**
   * Paints a wide event as a box. The narrow events of each pixel are summed by colour, and stacked to the height of
   * their share of the pixel's time.
   * @param {CanvasRenderingContext2D} context
   * @param {TimelineView} view
   * @param {TimelineRow} row
   * @param {number} top
   * @param {number} width
   */
  #paintRow(context, { from, to, isWanted }, row, top, width) {
    const { colours, events } = this;
    const { name, start, duration, mergedTime, names } = events;
    const [height, scale, kinds] = [TimelineCanvas.#BAR_HEIGHT, width / (to - from), colours.length];
    const [shares, hasNarrow] = [new Float32Array(width * kinds), new Uint8Array(width)];
    for (let event = events.firstEndingFrom(row, from); event < row.end && start[event] <= to; event++) {
      const id = name[event];
      const kind = isWanted[id] ? names[id].kind : kinds - 1;
      const left = Math.max(0, (start[event] - from) * scale);
      const right = Math.min(width, (start[event] + duration[event] - from) * scale);
      if (id !== MERGED && right - left >= 2) {
        this.#paintBox(context, names[id].text, kind, left, right - left, top);
        continue;
      }
      const density = id === MERGED ? mergedTime[event] / Math.max(1, duration[event]) : 1;
      for (let pixel = Math.floor(left); pixel <= right && pixel < width; pixel++) {
        shares[pixel * kinds + kind] += density * (Math.min(right, pixel + 1) - Math.max(left, pixel));
        if (isWanted[id]) hasNarrow[pixel] = 1;
      }
    }
    const stacked = new Float32Array(width);
    colours.forEach((colour, kind) => {
      context.fillStyle = colour;
      for (let pixel = 0; pixel < width; pixel++) {
        const share = shares[pixel * kinds + kind];
        if (share === 0) continue;
        stacked[pixel] += share;
        context.fillRect(pixel, top + height * (1 - stacked[pixel]), 1, height * share);
      }
    });
    context.fillStyle = "#888";
    hasNarrow.forEach((isMarked, pixel) => isMarked && context.fillRect(pixel, top + height + 1, 1, 2));
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {string} text
   * @param {number} kind
   * @param {number} left
   * @param {number} width
   * @param {number} top
   */
  #paintBox(context, text, kind, left, width, top) {
    context.fillStyle = this.colours[kind];
    // A gap tells a box from its neighbour, where the box is wide enough for that not to matter.
    context.fillRect(left, top, width > 8 ? width - 0.6 : width, TimelineCanvas.#BAR_HEIGHT);
    if (width < TimelineCanvas.#MIN_LABELLED_WIDTH) return;
    const room = Math.floor((width - 6) / TimelineCanvas.#CHARACTER_WIDTH);
    context.fillStyle = kind === this.colours.length - 1 ? "#888" : "#14181d";
    context.fillText(text.length > room ? `${text.slice(0, room - 1)}…` : text, left + 3, top + 12.5, width - 6);
  }
}
