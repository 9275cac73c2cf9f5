// Unpacks the events of the timeline, whose format `timeline/encoding.rs` describes, and finds events among them.
"use strict";

/** @typedef {{label: string, first: number, end: number}} TimelineRow The events of a row are from `first` to before `end`. */
/** @typedef {{text: string, detail: string, kind: number}} EventName `kind` is an index into the classes. */

/** The name of a run of short events that were merged. */
const MERGED = 0;

/**
 * @param {string} base64
 * @param {number} count The number of events.
 * @returns {Promise<Float64Array[]>} The five columns.
 */
async function unpackColumns(base64, count) {
  const packed = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (one) => one.charCodeAt(0));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float64Array(5 * count);
  // A value can exceed 32 bits, so its parts are multiplied and not shifted.
  for (let at = 0, index = 0, scale = 1; at < bytes.length; at++) {
    values[index] += (bytes[at] & 127) * scale;
    if (bytes[at] > 127) {
      scale *= 128;
    } else {
      scale = 1;
      index++;
    }
  }
  return [0, 1, 2, 3, 4].map((column) => values.subarray(column * count, (column + 1) * count));
}

/** All events, in columns. An event is an index into the columns. */
class TimelineEvents {
  /**
   * @param {{names: [string, string, number][], tracks: {label: string, rows: number}[], rowLengths: number[]}} data
   * @param {Float64Array[]} columns
   */
  constructor({ names, tracks, rowLengths }, [name, start, duration, amount, mergedTime]) {
    Object.assign(this, { name, start, duration, amount, mergedTime, count: name.length, from: Infinity, to: 0 });
    /** @type {EventName[]} */
    this.names = names.map(([text, detail, kind]) => ({ text, detail, kind }));
    /** @type {TimelineRow[]} */
    this.rows = [];
    for (const label of tracks.flatMap((track) => Array(track.rows).fill(track.label))) {
      const first = this.rows.at(-1)?.end ?? 0;
      const end = first + rowLengths[this.rows.length];
      // The column of starts arrives as the gaps between events.
      for (let event = first + 1; event < end; event++) start[event] += start[event - 1] + duration[event - 1];
      this.rows.push({ label, first, end });
      this.from = Math.min(this.from, start[first]);
      this.to = Math.max(this.to, start[end - 1] + duration[end - 1]);
    }
  }

  /**
   * @param {TimelineRow} row
   * @param {number} time
   * @returns {number} The first event of the row that ends at `time` or later, or the row's `end`.
   */
  firstEndingFrom({ first, end }, time) {
    while (first < end) {
      const middle = (first + end) >> 1;
      if (this.start[middle] + this.duration[middle] < time) first = middle + 1;
      else end = middle;
    }
    return first;
  }

  /**
   * @param {number} event
   * @param {number} time
   * @returns {number} How far `time` is outside the event.
   */
  distance(event, time) {
    return Math.max(0, this.start[event] - time, time - this.start[event] - this.duration[event]);
  }

  /**
   * @param {TimelineRow} row
   * @param {number} time
   * @returns {number} The event of the row that is nearest to `time`.
   */
  nearest(row, time) {
    const after = Math.min(this.firstEndingFrom(row, time), row.end - 1);
    return after > row.first && this.distance(after - 1, time) < this.distance(after, time) ? after - 1 : after;
  }

  /**
   * @param {number} event
   * @returns {number} The index of the event's row.
   */
  rowOf(event) {
    return this.rows.findIndex((row) => event < row.end);
  }

  /**
   * Steps through the single events with a wanted name, from the longest to the shortest.
   * @param {boolean[]} isWanted By name.
   * @param {number} previous The event of the last step, or -1.
   * @returns {number} The next event, or -1 after the last.
   */
  nextLongest(isWanted, previous) {
    const { name, duration, count } = this;
    const limit = previous < 0 ? Infinity : duration[previous];
    let best = -1;
    for (let event = 0; event < count; event++) {
      const isLater = duration[event] < limit || (duration[event] === limit && event > previous);
      if (isLater && name[event] !== MERGED && isWanted[name[event]] && (best < 0 || duration[event] > duration[best])) best = event;
    }
    return best;
  }

  /**
   * @param {number} event
   * @returns {string[]} The event's name, and lines of detail.
   */
  describe(event) {
    const [{ text, detail }, amount, duration] = [this.names[this.name[event]], this.amount[event], this.duration[event]];
    const when = `${formatTime(duration)}, from ${formatMoment(this.start[event], duration / 100)}`;
    const track = this.rows[this.rowOf(event)].label;
    if (this.name[event] === MERGED) return [`${amount} ${text}`, `${formatTime(this.mergedTime[event])} within ${when}`, track];
    return [text, when, amount > 0 ? formatSize(amount) : "", detail, track].filter(Boolean);
  }
}
