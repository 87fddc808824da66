// What a report opens on: its period and its input, and a timeline of the alerts.

const TIMELINE_SENSORS = 20;

/** `alerted` has the row and the episodes of each sensor that had an alert or a known fault, the most urgent first. */
function showReport({ files, period, windows, zone, counts, notes, truth }, alerted) {
  const facts = [
    ["Period (UTC)", period?.map((end) => moment(1000 * end)).join(" to ")],
    ["Window", windows.join(", ")],
    ["Times without an offset", `read as ${zone}`],
    [files.length > 1 ? "Files" : "File", files.slice(0, 5).join(", ") + (files.length > 5 ? `, and ${files.length - 5} more` : "")],
    ["Readings", counts],
  ];
  fill($("#facts"), ...terms(facts.filter(([, text]) => text)));
  fill($("#notes"), ...notes.map((note) => el("li", {}, note)));
  const [fired, kept] = [d3.sum(alerted, ({ row }) => row.alerts), d3.sum(alerted, ({ episodes }) => episodes.length)];
  showKnownFaults(truth);
  if (!alerted.length) return card("timeline", () => nothing("No alert fired in this period."));
  card(
    "timeline",
    (width) => timelineChart(alerted, period, width),
    fired ? `${counted(fired, "alert")} on ${counted(alerted.filter(({ row }) => row.alerts).length, "sensor")}.` : "No alert fired in this period.",
    fired && key("var(--warning)", "warning"),
    fired && key("var(--alert)", "critical"),
    ...faultKeys(truth?.faults ?? []),
    kept < fired && `The latest ${whole(kept)} are drawn; alerts.jsonl has them all.`,
    "Click a row to open its sensor.",
  );
}

/** A row for each sensor, in order of its first alert. Those beyond the most urgent share the last row. */
function timelineChart(alerted, period, width) {
  const named = d3.sort(alerted.slice(0, TIMELINE_SENSORS), ({ episodes }) => episodes[0]?.start ?? Infinity);
  const others = alerted.slice(TIMELINE_SENSORS);
  const times = alerted.flatMap(({ episodes }) => episodes.flatMap(({ start, end }) => [start, end ?? start]));
  const span = d3.extent([...(period ?? []), ...times], (time) => 1000 * time);
  const bars = [...named, ...others].flatMap(({ row, episodes }, i) =>
    episodes.map((episode) => ({
      line: Math.min(i, named.length),
      from: new Date(1000 * episode.start),
      to: new Date(episode.end === null ? span[1] : 1000 * episode.end),
      colour: episode.severity === "critical" ? "var(--alert)" : "var(--warning)",
      text: `${row.sensor}: ${episode.kind}\n${moment(1000 * episode.start)} to ${episode.end === null ? "the end" : moment(1000 * episode.end)}\n${episode.reason}`,
    })),
  );
  const bands = [...named.map((one) => [one]), others].flatMap((sharing, line) =>
    [...new Set(sharing.flatMap(({ row }) => source.faults(row.sensor)))].map((fault) => ({ line, ...faultBand(fault, span) })),
  );
  const labels = named.map(({ row }) => list.names.fit(row.sensor, Math.min(220, 0.3 * width), LABEL_FONT));
  if (others.length) labels.push(counted(others.length, "other"));
  const [labelPx, linePx] = [d3.max(labels, (label) => textWidth(label, LABEL_FONT)) + 14, 18];
  const inset = bands.length ? 3 : 0;
  const chart = Plot.plot({
    style: FRAME.style,
    width,
    height: linePx * labels.length + 42,
    marginTop: 4,
    marginLeft: labelPx,
    marginRight: 30,
    marginBottom: 38,
    x: { type: "utc", domain: span, ...timeTicks(span, width - labelPx), grid: true, label: null },
    y: { type: "band", domain: d3.range(labels.length), tickFormat: (i) => labels[i], tickSize: 0, padding: 0.3, label: null },
    color: { type: "identity" },
    marks: [
      Plot.frame({ stroke: "var(--line)" }),
      Plot.barX(bands, { ...FAULT_BAND, y: "line", fill: "colour", stroke: "colour", insetTop: -2, insetBottom: -2 }),
      // The stroke keeps a short alert in sight.
      Plot.barX(bars, { x1: "from", x2: "to", y: "line", fill: "colour", stroke: "colour", strokeWidth: 2, insetTop: inset, insetBottom: inset }),
      Plot.tip([...bars, ...bands], Plot.pointer({ x1: "from", x2: "to", y: "line", title: "text", maxRadius: width, lineWidth: 40 })),
    ],
  });
  chart.addEventListener("click", (event) => {
    const line = named[Math.floor((d3.pointer(event, chart)[1] - 4) / linePx)];
    if (line) choose(line.row.sensor);
  });
  return chart;
}
