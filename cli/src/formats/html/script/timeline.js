// Lets the reader zoom, pan and search the timeline, and select single events.
"use strict";

/** @param {HTMLElement} scroller */
async function setUpTimeline(scroller) {
  const [MIN_SPAN_NS, TICK_GAP, HIT_PIXELS, SAVE_DELAY_MS] = [20, 110, 4, 200];
  const data = readData("timeline-data");
  const events = new TimelineEvents(data, await unpackColumns(data.events, data.rowLengths.reduce((a, b) => a + b, 0)));
  const canvas = new TimelineCanvas(scroller, events, data);
  const wholeSpan = Math.max(events.to - events.from, MIN_SPAN_NS);
  const [counts, totals] = [new Float64Array(events.names.length), new Float64Array(events.names.length)];
  for (let event = 0; event < events.count; event++) {
    counts[events.name[event]]++;
    totals[events.name[event]] += events.duration[event];
  }
  let [from, span, selected, found, isWanted, saveTimer, frame] = [events.from, wholeSpan, -1, -1, [], 0, 0];

  function paint() {
    frame = 0;
    const { step, values } = ticks(from, from + span, Math.max(2, Math.floor(scroller.clientWidth / TICK_GAP)));
    // A label near the right edge would be cut.
    const labelled = values.filter((time) => (1 - (time - from) / span) * scroller.clientWidth > 0.8 * TICK_GAP);
    /** @type {(time: number) => HTMLElement} */
    const tick = (time) => element("span", { style: `left:${(100 * (time - from)) / span}%` }, formatMoment(time, step));
    byId("timeline-axis").replaceChildren(...labelled.map(tick));
    byId("timeline-axis").style.marginRight = `${scroller.offsetWidth - scroller.clientWidth}px`;
    canvas.paint({ from, to: from + span, isWanted, gridTimes: values }, selected);
  }
  const repaint = () => (frame ||= requestAnimationFrame(paint));

  function showStatus() {
    /** @type {(byName: Float64Array) => number} */
    const sum = (byName) => byName.reduce((all, value, id) => (id !== MERGED && isWanted[id] ? all + value : all), 0);
    const matches = `Found ${formatCount(sum(counts), counts[MERGED] ? "single event" : "event")}, ${formatTime(sum(totals))} in all.`;
    const range = `Showing ${formatTime(span)} of ${formatTime(wholeSpan)}.`;
    byId("timeline-status").textContent = state.get("timeline.find").trim() ? `${range} ${matches}` : range;
  }

  /** @type {(newFrom: number, newSpan: number) => void} */
  const setRange = (newFrom, newSpan) => {
    span = clamp(newSpan, MIN_SPAN_NS, wholeSpan);
    from = clamp(newFrom, events.from, events.from + wholeSpan - span);
    showStatus();
    repaint();
  };
  /** @type {(isStep: boolean) => void} */
  const saveRange = (isStep) => {
    clearTimeout(saveTimer);
    saveTimer = 0;
    state.set({ "timeline.range": span < wholeSpan ? `${Math.round(from)}_${Math.round(span)}` : "" }, isStep);
  };
  /**
   * Changes the range in a gesture. Browsers limit how often the address may change, so it follows with a delay.
   * @type {(newFrom: number, newSpan: number) => void}
   */
  const slide = (newFrom, newSpan) => {
    setRange(newFrom, newSpan);
    clearTimeout(saveTimer);
    saveTimer = setTimeout(saveRange, SAVE_DELAY_MS, false);
  };
  /**
   * Changes the range in a step that Back undoes.
   * @type {(newFrom: number, newSpan: number) => void}
   */
  const jump = (newFrom, newSpan) => {
    if (saveTimer) saveRange(false);
    setRange(newFrom, newSpan);
    saveRange(true);
  };
  /** @type {(event: number) => number} */
  const middleOf = (event) => events.start[event] + events.duration[event] / 2;
  /** @type {(factor: number, fixedTime?: number) => void} */
  const zoom = (factor, fixedTime) => {
    const isSelectionInView = selected >= 0 && Math.abs(middleOf(selected) - from - span / 2) < span / 2;
    const fixed = fixedTime ?? (isSelectionInView ? middleOf(selected) : from + span / 2);
    const newSpan = clamp(span * factor, MIN_SPAN_NS, wholeSpan);
    slide(fixed - ((fixed - from) * newSpan) / span, newSpan);
  };
  /** @type {(event: number) => void} */
  const zoomToEvent = (event) => {
    const newSpan = Math.max(1.5 * events.duration[event], MIN_SPAN_NS);
    if (event >= 0) jump(middleOf(event) - newSpan / 2, newSpan);
  };
  const reset = () => jump(events.from, wholeSpan);

  /** @param {number} event The event to select and bring into view, or -1 for none. */
  function select(event) {
    selected = event;
    repaint();
    if (event < 0) return byId("timeline-selection").replaceChildren();
    const [[name, ...details], top] = [events.describe(event), canvas.tops[events.rowOf(event)]];
    byId("timeline-selection").replaceChildren(element("code", {}, name), ` ${details.join("; ")}`);
    scrollWithin(scroller, top - TIMELINE_ROW_HEIGHT, top + TIMELINE_ROW_HEIGHT);
    if (events.distance(event, from + span / 2) > span / 2) slide(middleOf(event) - span / 2, span);
  }
  /** @type {(rowStep: number, eventStep: number) => () => void} */
  const move = (rowStep, eventStep) => () => {
    if (selected < 0) return select(events.nearest(events.rows[0], from));
    const row = events.rows[clamp(events.rowOf(selected) + rowStep, 0, events.rows.length - 1)];
    const time = clamp(middleOf(selected), from, from + span);
    select(rowStep ? events.nearest(row, time) : clamp(selected + eventStep, row.first, row.end - 1));
  };
  const findLongest = () => {
    found = events.nextLongest(isWanted, found);
    if (found < 0) found = events.nextLongest(isWanted, -1);
    zoomToEvent(found);
    select(found);
    byId("timeline-longest").textContent = found < 0 ? "Longest" : "Next longest";
  };

  /** @type {(pointer: MouseEvent) => number} */
  const timeAt = ({ clientX }) => from + ((clientX - scroller.getBoundingClientRect().left) / scroller.clientWidth) * span;
  /** @type {(pointer: MouseEvent) => number} */
  const eventAt = (pointer) => {
    const y = pointer.clientY - scroller.getBoundingClientRect().top + scroller.scrollTop;
    const row = events.rows[canvas.tops.findIndex((top) => top <= y && y < top + TIMELINE_ROW_HEIGHT)];
    if (!row) return -1;
    const event = events.nearest(row, timeAt(pointer));
    return events.distance(event, timeAt(pointer)) <= (HIT_PIXELS * span) / scroller.clientWidth ? event : -1;
  };
  /** @type {?{x: number, from: number, hasMoved: boolean}} */
  let drag = null;
  const surface = canvas.canvas;
  surface.addEventListener("pointerdown", (pointer) => {
    if (pointer.button !== 0) return;
    drag = { x: pointer.clientX, from, hasMoved: false };
    surface.setPointerCapture(pointer.pointerId);
  });
  surface.addEventListener("pointermove", (pointer) => {
    if (drag) drag.hasMoved ||= Math.abs(pointer.clientX - drag.x) > HIT_PIXELS;
    if (drag?.hasMoved) slide(drag.from + ((drag.x - pointer.clientX) / scroller.clientWidth) * span, span);
    const event = drag ? -1 : eventAt(pointer);
    if (event < 0) tooltip.hide();
    else tooltip.show(events.describe(event), pointer.clientX, pointer.clientY);
  });
  surface.addEventListener("pointerup", (pointer) => drag && !drag.hasMoved && select(eventAt(pointer)));
  surface.addEventListener("lostpointercapture", () => (drag = null));
  surface.addEventListener("pointerleave", tooltip.hide);
  surface.addEventListener("dblclick", (pointer) => zoomToEvent(eventAt(pointer)));
  /** @type {(wheel: WheelEvent) => void} */
  const onWheel = (wheel) => {
    if (wheel.ctrlKey || wheel.metaKey) zoom(Math.exp(clamp(wheel.deltaY, -50, 50) / 100), timeAt(wheel));
    else if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) slide(from + (wheel.deltaX / scroller.clientWidth) * span, span);
    else return;
    wheel.preventDefault();
    tooltip.hide();
  };
  surface.addEventListener("wheel", onWheel, { passive: false });
  scroller.addEventListener("scroll", repaint);
  const [zoomIn, zoomOut] = [() => zoom(0.5), () => zoom(2)];
  onKeys(scroller, {
    ArrowLeft: move(0, -1),
    ArrowRight: move(0, 1),
    ArrowUp: move(-1, 0),
    ArrowDown: move(1, 0),
    Enter: () => zoomToEvent(selected),
    Escape: reset,
    w: zoomIn,
    s: zoomOut,
    a: () => slide(from - span / 5, span),
    d: () => slide(from + span / 5, span),
    "/": () => byId("timeline-find").focus(),
  });
  onKeys(byId("timeline-find"), { Enter: findLongest });
  for (const [id, action] of Object.entries({ longest: findLongest, in: zoomIn, out: zoomOut, reset })) {
    byId(`timeline-${id}`).addEventListener("click", action);
  }

  let query = null;
  state.bind(byId("timeline-find"), "timeline.find");
  state.watch("timeline", () => {
    const newQuery = state.get("timeline.find").trim().toLowerCase();
    if (newQuery !== query) {
      [query, found] = [newQuery, -1];
      isWanted = events.names.map(({ text }) => text.toLowerCase().includes(query));
      byId("timeline-longest").textContent = "Longest";
    }
    const [savedFrom, savedSpan] = state.get("timeline.range").split("_").map(Number);
    // During a gesture, the range in the address is older than the one on the screen.
    if (saveTimer) setRange(from, span);
    else setRange(savedFrom || events.from, savedSpan || wholeSpan);
  });

  data.classes.forEach(([caption, colour], kind) => {
    if (!events.names.some((name, id) => name.kind === kind && counts[id] > 0)) return;
    byId("timeline-legend").append(element("span", {}, element("i", { style: `background:${colour}` }), caption));
  });
  new ResizeObserver(repaint).observe(scroller);
  requestAnimationFrame(() => scroller.removeAttribute("aria-busy"));
}

if (byId("timeline-view")) setUpTimeline(byId("timeline-view"));
