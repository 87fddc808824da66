// A sensor's past from the history topic, and the density of a chosen span. Reading them may take a while, so
// the page is drawn without them, and again when they come.

const HISTORY_FRESH_MS = 60_000;
const RECENT_WINDOWS = 24;
const DAY_MS = 86_400_000;

class Past {
  #source;
  #onLoad;
  #asked = {};

  constructor(source, onLoad) {
    [this.#source, this.#onLoad] = [source, onLoad];
    $("#reach").hidden = !source.live;
    $("#reach").onchange = onLoad;
  }

  /** The sensor with its earlier frames, and the density of the span that `from` and `to` name, with what it covers. */
  of(sensor, { from, to }) {
    const { name, density, period } = sensor;
    const windowMs = density?.window_start ? new Date(density.window_end) - new Date(density.window_start) : 0;
    const reachMs = 1000 * $("#reach").value || RECENT_WINDOWS * (windowMs || 3_600_000);
    const newest = sensor.frames.at(-1)?.time;
    const stored = newest && this.#latest("frames", [name, reachMs], () => this.#source.frames(name, new Date(Math.max(newest - reachMs, 0))));
    const snapshots = sensor.frames.filter((frame) => !+$("#reach").value || frame.time >= newest - reachMs);
    // A whole count window starts where the one before it ended.
    const windows = (stored ? turnedFrames(stored.frames, density?.mean, period) : []).map((frame, i, all) => ({
      ...frame,
      whole: true,
      start: Number.isNaN(frame.start) ? (all[i - 1]?.end ?? this.#source.firstMs) : frame.start,
    }));
    const place = (frames) => placedFrames(frames, countStart(windows), this.#source.firstMs, newest);
    const withPast = { ...sensor, frames: place([...snapshots, ...windows]), place };
    const { span, problem } = readSpan(from, to);
    if (!span) return { withPast, problem, earlier: null };
    const merged = this.#latest("span", [name, from, to], () => this.#source.span(name, ...span));
    const note = this.#asked.span.failed ? "History cannot be read; trying again." : "Reading that span…";
    if (merged === undefined) return { withPast, earlier: { note } };
    return { withPast, earlier: merged ? recordSpan(merged) : framesSpan(withPast.frames, span, density?.weight === "time") };
  }

  /** The answer to the question as last asked, or undefined until there is one. */
  #latest(kind, question, ask) {
    const key = JSON.stringify(question);
    const entry = (this.#asked[kind] = this.#asked[kind]?.key === key ? this.#asked[kind] : { key, at: 0 });
    if (Date.now() > entry.at + HISTORY_FRESH_MS) {
      entry.at = Infinity;
      ask()
        .then((answer) => Object.assign(entry, { answer, failed: false, at: Date.now() }))
        .catch(() => Object.assign(entry, { failed: true, at: Date.now() + 5000 - HISTORY_FRESH_MS }))
        .then(this.#onLoad);
    }
    return entry.answer;
  }
}

/** Where a count window that ends at some time began, going by the pace of the whole ones. NaN without them. */
function countStart(windows) {
  const known = windows.filter(({ start, end }) => start < end);
  if (!known.length) return () => NaN;
  const readings = d3.scaleLinear([known[0].start, ...known.map(({ end }) => end)], [0, ...d3.cumsum(known, ({ count }) => count)]);
  return ({ end, count }) => readings.invert(readings(end) - count);
}

/**
 * Frames with the times `from` and `to` that each covers, in order of their middles, `at`. A window is cut to the times of
 * the first and the newest reading. One whose start is unknown stands at its end.
 */
function placedFrames(frames, startOf, firstMs, newest) {
  const placed = frames.map((frame) => {
    const to = Math.min(frame.end, Math.max(newest, frame.time));
    const start = Number.isNaN(frame.start) ? startOf(frame) : frame.start;
    const from = Number.isNaN(start) ? to : clamp(start, firstMs || -Infinity, to);
    return { ...frame, from, to, at: new Date((from + to) / 2) };
  });
  return d3.sort(d3.rollup(placed, (same) => same.at(-1), ({ from, to }) => `${from} ${to}`).values(), (frame) => frame.at);
}

/** A `span` of two dates, or the `problem` with them. Times are UTC unless they say otherwise, and a date is its whole day. */
function readSpan(from = "", to = "") {
  if (!from && !to) return {};
  const ends = [from || to, to || from].map((text, last) => {
    const [, date, clock, zone] = text.trim().match(/^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]?\d\d:\d\d)?)?$/i) ?? [];
    // In an address, a plus sign stands for a space.
    const offset = /^\d/.test(zone) ? `+${zone}` : (zone ?? "Z").toUpperCase();
    const exists = day(new Date(date)) === date;
    return new Date(exists ? Date.parse(`${date}T${clock ?? "00:00"}${offset}`) + (last && !clock ? DAY_MS : 0) : NaN);
  });
  const unread = ends.findIndex((end) => Number.isNaN(+end));
  if (unread >= 0) return { problem: `“${[from || to, to || from][unread]}” is not a time. Write 2026-03-10 or 2026-03-10 14:30.` };
  if (ends[0] < ends[1]) return { span: ends };
  return { problem: from && to ? "The span must end after it starts." : "Give both ends of the span, or a date alone." };
}

/** Whole windows, as `view` has merged them. */
function recordSpan(record) {
  const { window_start: start, window_end: end, time, count, windows, period, quantiles, mean } = record;
  const covered = [start ?? NaN, end ?? time].map((bound) => +new Date(bound));
  const made = `${counted(count, "reading")} in ${counted(windows, "whole window")}`;
  return describedSpan(recordShape(record, period), unrolled(record, ["0.01", "0.99"]), covered, made, quantiles["0.5"], mean);
}

/** The whole windows that overlap the span, or else the one snapshot that does so most. Snapshots overlap, and cannot be joined. */
function framesSpan(frames, [from, to], byTime) {
  const within = frames.filter((frame) => frame.to > from && frame.from < to);
  if (!within.length) return { note: "Nothing is stored for that span." };
  const windows = within.filter((frame) => frame.whole);
  const parts = windows.length ? windows : [d3.least(within, (frame) => Math.abs(frame.at - (+from + +to) / 2))];
  const shape = averageShape(parts.map(frameShape), parts.map((frame) => (byTime ? frame.to - frame.from || 1 : frame.count || 1)));
  const covered = [Number.isNaN(parts[0].start) ? NaN : parts[0].from, parts.at(-1).to];
  const made = `${counted(d3.sum(parts, (frame) => frame.count), "reading")} in ${windows.length ? "whole windows" : "the nearest snapshot"}`;
  return describedSpan(shape, d3.extent(parts.flatMap(mainRange)), covered, made, ...centresOf(shape), "about ");
}

/** It is named by what it covers, which is seldom just what was asked for. */
function describedSpan(shape, ends, covered, made, median, mean, roughly = "") {
  const fine = (value) => roughly + figure(wrapped(value, shape.period), ends[1] - ends[0]);
  const label = `${Number.isNaN(covered[0]) ? "up" : moment(covered[0])} to ${moment(covered[1])}`;
  return { shape, ends, covered, label, note: `${made}; median ${fine(median)}, mean ${fine(mean)}` };
}
