// The charts, drawn with Observable Plot. Each function returns an SVG element.

const PALETTES = {
  light: {
    peers: ["#0f9d8a", "#d6459a", "#9a5bd6", "#7b8698"],
    heat: ["#ffffff", "#cfe0fd", "#7fa9f6", "#2f6fed"],
    distance: ["#12307a", "#2f6fed", "#8fc1f2", "#f1f6fb"],
  },
  dark: {
    peers: ["#3fd0bb", "#f58cc6", "#c49af5", "#98a3b6"],
    heat: ["#171c26", "#1c3560", "#2c5cb3", "#5b95fb"],
    distance: ["#d6ecff", "#6ea3ff", "#2b54a0", "#1b2438"],
  },
};
const palette = () => PALETTES[document.documentElement.dataset.theme];
const LABEL_FONT = "11px";
const FRAME = { style: { fontSize: LABEL_FONT, fontFamily: "inherit" }, marginTop: 26, marginBottom: 38 };
const EARLIER = "var(--earlier)";
/** Beside a curve, the axis of stems reaches at least this share, so that one stray reading stays small. */
const LEAST_STEM_AXIS = 0.25;
const LIMIT_LINE = { stroke: "var(--warning)", strokeWidth: 1.5, strokeDasharray: "6 3", className: "limit" };
const VALUE_LABEL = "Reading (sensor’s unit)";

/** Ticks that fit in `room` pixels, their format, and the width of the longest. */
function axisTicks([low, high], room, period, horizontal) {
  const attempt = (count) => {
    const eighths = period && high - low > period / 2;
    const step = eighths ? period / (count < 5 ? 4 : 8) : d3.tickStep(low, high, count);
    const ticks = eighths ? d3.range(Math.ceil(low / step) * step, high, step) : d3.ticks(low, high, count);
    const tickFormat = (value) => number(wrapped(value, period), eighths ? step / 10 : step);
    return { ticks, tickFormat, labelPx: d3.max(ticks, (tick) => textWidth(tickFormat(tick), LABEL_FONT)) ?? 8 };
  };
  return attempt(Math.max(2, room / (horizontal ? attempt(6).labelPx + 44 : 46)));
}

/** A 24-hour clock, with the date under the first tick of each day. */
function timeTicks([from, to], width) {
  const ticks = d3.utcTicks(from, to, Math.max(2, width / 130));
  const step = ticks.length > 1 ? ticks[1] - ticks[0] : to - from;
  const clock = d3.utcFormat(step < 1000 ? "%H:%M:%S.%L" : step < 60_000 ? "%H:%M:%S" : "%H:%M");
  const [upper, lower] = step < 86_400_000 ? [clock, d3.utcFormat("%Y-%m-%d")] : ["%b %-d", "%Y"].map(d3.utcFormat);
  const tickFormat = (tick, i) => upper(tick) + (i && lower(tick) === lower(ticks[i - 1]) ? "" : `\n${lower(tick)}`);
  return { ticks, tickFormat };
}

const limitsWithin = (limits, [low, high], period) =>
  Object.values(limits ?? {})
    .map((limit) => nearest(limit, (low + high) / 2, period))
    .filter((limit) => limit >= low && limit <= high);

/** Densities on one axis, the first filled. Point masses are stems, read off a second axis. */
function densityChart(sensors, range, width, onZoom, { heightPx = 232, blur = 0, firstOnTop = true, limits = null } = {}) {
  const series = sensors.map((one) => ({ ...one, shape: uncrowded(one.shape, range) }));
  const { period } = series[0];
  const cells = Math.round(width / 4);
  const step = (range[1] - range[0]) / cells;
  const curves = series.map(({ shape }) =>
    d3.blur(cellMasses(shape, range, cells), blur).map((mass, i) => ({ x: range[0] + (i + 0.5) * step, y: mass / step })),
  );
  const atoms = series.flatMap((one) => atomsWithin(one.shape, range).map(([x, mass]) => ({ ...one, x, mass })));
  // A trace of mass beside the stems would fill the chart, since the curve has a scale of its own.
  const trace = atoms.length && series.every(({ shape }) => shape.shares.at(-1) < 0.01);
  const peak = trace ? 0 : d3.max(curves.flat(), (point) => point.y);
  const topMass = 1.08 * Math.max(d3.max(atoms, (atom) => atom.mass) ?? 1, peak > 0 ? LEAST_STEM_AXIS : 0);
  const top = peak > 0 ? 1.08 * peak : topMass;
  const height = (mass) => (mass * top) / topMass;
  const stemColour = (atom) => (series.length > 1 || !peak ? atom.colour : "var(--atom)");
  const [x, y] = [axisTicks(range, width - 90, period, true), axisTicks([0, top], heightPx - 62)];
  const own = series[0].colour;
  const lines = curves.map((curve, i) => Plot.line(curve, { x: "x", y: "y", stroke: series[i].colour, strokeWidth: i ? 1.5 : 2.2, strokeDasharray: series[i].dashes }));
  const tips = [
    ...(peak > 0 ? curves[0] : []).map((point) => ({ ...point, text: `density ${number(point.y)}` })),
    ...atoms.map((atom) => ({
      x: atom.x,
      y: height(atom.mass),
      text: `${percent(atom.mass)} of ${atom.label}`,
    })),
  ];
  const chart = Plot.plot({
    ...FRAME,
    width,
    height: heightPx,
    marginLeft: peak > 0 ? y.labelPx + 14 : 14,
    marginRight: atoms.length ? 44 : 14,
    x: { domain: range, ...x, label: VALUE_LABEL, labelAnchor: "center", labelArrow: false, labelOffset: 34 },
    y: { domain: [0, top], axis: null },
    color: { type: "identity" },
    marks: [
      Plot.gridY(y.ticks, { stroke: "var(--line)", strokeOpacity: 1 }),
      peak > 0 &&
        Plot.axisY(y.ticks, { tickFormat: y.tickFormat, tickSize: 0, label: "Probability density", labelArrow: false }),
      atoms.length > 0 &&
        Plot.axisY(d3.ticks(0, topMass, 4).map(height), {
          anchor: "right",
          tickSize: 0,
          tickFormat: (tick) => percent((tick * topMass) / top),
          label: "Share at one exact value",
          labelArrow: false,
        }),
      peak > 0 && Plot.areaY(curves[0], { x: "x", y: "y", fill: own, fillOpacity: 0.16 }),
      peak > 0 && (firstOnTop ? lines.toReversed() : lines),
      Plot.ruleX(limitsWithin(limits, range, period), LIMIT_LINE),
      Plot.ruleY([0], { stroke: "var(--muted)" }),
      Plot.ruleX(atoms.toReversed(), { x: "x", y: (atom) => height(atom.mass), stroke: stemColour, strokeWidth: 1.5 }),
      Plot.dot(atoms.toReversed(), { x: "x", y: (atom) => height(atom.mass), fill: stemColour, r: 3 }),
      Plot.tip(tips, Plot.pointerX({ x: "x", y: "y", title: (tip) => `${number(wrapped(tip.x, period), step / 4)}: ${tip.text}` })),
    ].filter(Boolean),
  });
  return onZoom ? brushed(chart, (ends) => onZoom(padded(ends, period))) : chart;
}

/** The chart, on which a drag gives two values of x. */
function brushed(chart, onBrush) {
  const [across, up] = [chart.scale("x"), chart.scale("y")];
  const brush = d3.brushX().extent(d3.zip(across.range, up.range.toReversed()));
  brush.on("end", ({ selection }) => selection && onBrush(selection.map(across.invert)));
  d3.select(chart).append("g").call(brush).selectAll(".overlay").style("touch-action", "pan-y");
  return chart;
}

/** Each frame is a column over its own window, scaled to its own peak. Where windows overlap, the nearest middle shows. */
function historyChart(sensor, peers, chosen, width, onSpan) {
  const { frames, episodes, period, density, place } = sensor;
  const times = frames.map((frame) => +frame.at);
  const usualGap = d3.quantile(d3.pairs(times, (a, b) => b - a), 0.75);
  const end = d3.max([...frames.map((frame) => frame.to), ...episodes.map((episode) => 1000 * episode.start + usualGap)]);
  const span = [d3.min(frames, (frame) => frame.from), end];
  const lines = peers.map((peer) => place(peer.frames).filter((frame) => frame.at >= span[0] && frame.at <= end));
  const range = padded(withLimits([...frames.flatMap(mainRange), ...lines.flat().map((frame) => frame.median)], density), period);
  const [columns, rows] = [Math.round(width), 110];
  const shades = frames.map((frame) => {
    const shape = frameShape(frame);
    const masses = cellMasses(shape, range, rows);
    // Point masses have a scale of their own, or one of them would outshine everything else.
    const [densest, heaviest] = [d3.max(masses), d3.max(shape.atoms, ([, mass]) => mass) ?? 0];
    const strength = heaviest ? Math.min(1, shape.shares.at(-1)) : 1;
    const shade = masses.map((mass) => (densest ? (strength * mass) / densest : 0));
    for (const [value, mass] of atomsWithin(shape, range)) {
      const row = Math.min(rows - 1, Math.floor((rows * (value - range[0])) / (range[1] - range[0])));
      shade[row] = Math.min(1, shade[row] + mass / heaviest);
    }
    return shade;
  });
  const wholes = d3.range(frames.length).filter((k) => frames[k].whole);
  const shown = d3.range(columns).map((column) => {
    const time = span[0] + ((column + 0.5) * (end - span[0])) / columns;
    const i = d3.bisectCenter(times, time);
    const covering = [i, i - 1, i + 1, ...wholes].find((k) => frames[k]?.from <= time && time <= frames[k].to);
    // Without history, thinned snapshots stand for those between them.
    return shades[covering] ?? (!wholes.length && Math.abs(times[i] - time) <= 2 * usualGap ? shades[i] : null);
  });
  const pixels = d3.cross(d3.range(rows), shown, (row, shade) => shade?.[row] ?? 0);
  const alerts = episodes
    .map((episode) => [Math.max(span[0], 1000 * episode.start), episode.end === null ? end : 1000 * episode.end])
    .filter(([from, to]) => to >= from)
    .map(([from, to]) => ({ from, to: Math.min(to, end) }));
  const faults = source.faults(sensor.name).filter((fault) => 1000 * fault.start <= end && 1000 * fault.end >= span[0]);
  const y = axisTicks(range, 250, period);
  const fine = (value) => number(wrapped(value, period), (range[1] - range[0]) / 200);
  const describe = ({ from, to, median, quantiles }) =>
    `${from < to ? moment(from) : "up"} to ${moment(to)}\nmedian ${fine(median)}\n90% within ${fine(quantiles[level(0.05)])} to ${fine(quantiles[level(0.95)])}`;
  const marked = chosen && chosen[0] < end && chosen[1] > span[0] ? [chosen.map((time) => clamp(+time, ...span))] : [];
  const chart = Plot.plot({
    ...FRAME,
    width,
    height: 310,
    marginLeft: Math.max(36, y.labelPx + 16),
    marginRight: 26,
    marginBottom: 48,
    x: {
      type: "utc",
      domain: span,
      ...timeTicks(span, width),
      label: "Time (UTC)",
      labelAnchor: "center",
      labelArrow: false,
      labelOffset: 45,
    },
    y: { domain: range, ...y, label: VALUE_LABEL, labelArrow: false },
    color: { type: "linear", domain: [0, 1], interpolate: d3.piecewise(d3.interpolateLab, palette().heat) },
    marks: [
      Plot.raster(pixels, { width: columns, height: rows, x1: span[0], x2: end, y1: range[0], y2: range[1] }),
      Plot.frame({ stroke: "var(--line)" }),
      lines.map((line) => Plot.line(line, { x: "at", y: "median", stroke: "var(--muted)", strokeWidth: 0.8 })),
      Plot.line(frames, { x: "at", y: "median", stroke: "var(--text)", strokeWidth: 1.5 }),
      Plot.ruleY(limitsWithin(density?.limits, range, period), LIMIT_LINE),
      faults.map((fault) => faultBand(fault, span)).map((band) => Plot.rect([band], { ...FAULT_BAND, fill: band.colour, stroke: band.colour })),
      Plot.rect(alerts, { x1: "from", x2: "to", fill: "var(--alert)", fillOpacity: 0.03 }),
      Plot.ruleX(alerts, { x: "from", stroke: "var(--alert)", strokeDasharray: "3 3" }),
      Plot.ruleY(alerts, { x1: "from", x2: "to", y: range[1], stroke: "var(--alert)", strokeWidth: 4 }),
      Plot.rect(marked, { x1: "0", x2: "1", fill: EARLIER, fillOpacity: 0.16, stroke: EARLIER }),
      Plot.tip(frames, Plot.pointerX({ x: "at", y: "median", title: describe })),
    ],
  });
  return brushed(chart, onSpan);
}
