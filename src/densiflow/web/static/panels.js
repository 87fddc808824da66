// Everything shown about the chosen sensor.

const nothing = (text) => el("p", { className: "nothing" }, text);
const key = (colour, text) => el("span", { className: "key" }, el("i", { style: `background:${colour}` }), text);

const sensorLink = (sensor, px) => el("a", { href: link(sensor), title: sensor }, list.names.fit(sensor, px, "12px"));
const terms = (pairs) => pairs.map(([term, text]) => el("div", {}, el("dt", {}, term), el("dd", {}, text)));
const limitKeys = (record) => Object.entries(record?.limits ?? {}).map(([end, value]) => key("var(--warning)", `${end} limit ${figure(value)}`));

function rampKey(colours, from, to) {
  const ramp = el("i", { className: "ramp", style: `background:linear-gradient(90deg in lab,${colours})` });
  return el("span", { className: "key" }, from, ramp, to);
}

/** Fill a card with `draw(width)` and a line of notes. */
function card(id, draw, ...notes) {
  const holder = $(`#${id} .chart`);
  fill(holder, draw(holder.clientWidth));
  fill($(`#${id} .note`), ...notes.filter(Boolean).map((note) => (note.nodeType ? note : el("span", {}, note))));
}

/** Each cell carries its heading, for screens too narrow for a row. */
function table(id, headings, rows, whenEmpty, put = fill) {
  const cell = (content, i) => d3.select(el("td", {}, content)).attr("data-heading", headings[i]).node();
  const head = el("tr", { className: "head" }, ...headings.map((heading) => el("th", {}, heading)));
  const lines = rows.map((cells) => el("tr", {}, ...cells.map(cell)));
  put($(`#${id} .table`), rows.length ? el("table", {}, head, ...lines) : nothing(whenEmpty));
}

/** What a density record or a group record says in figures. An angle has no least and greatest value. */
function figuresOf({ mean, stddev, min, max, quantiles, period, count, beyond }, spread) {
  const fine = (value) => figure(wrapped(value, period), spread[4] - spread[0] || max - min);
  const pairs = [
    ["Median", fine(spread[2])],
    ["Mean", fine(mean)],
    ["Std dev", number(stddev)],
    period ? ["Middle 98%", `${fine(quantiles["0.01"])} to ${fine(quantiles["0.99"])}`] : ["Range", `${fine(min)} to ${fine(max)}`],
    ["In window", whole(count)],
    beyond?.low !== undefined && ["Below limit", percent(beyond.low)],
    beyond?.high !== undefined && ["Above limit", percent(beyond.high)],
  ];
  return terms(pairs.filter(Boolean));
}

const alertClass = ({ severity, end }) => (end !== null ? "" : severity === "critical" ? "firing critical" : "firing");

function showHeading(row, { density, episodes }) {
  fill($("#name"), ...breakable(row.sensor));
  const newest = density && `newest reading ${moment(new Date(density.time))} UTC`;
  const period = density?.period && `wraps at ${density.period}`;
  const weight = density?.weight === "time" && "each value weighted by how long it held";
  const muted = row.muted && `muted until ${moment(1000 * row.muted)} UTC`;
  fill($("#about"), [row.group && `Group ${row.group}`, row.status !== "live" && row.status, muted, period, weight, newest].filter(Boolean).join(" · "));
  const rank = source.rank(row);
  const standing = rank ? [[`Against its group${source.live ? "" : ", whole period"}`, gapText(rank) + (rank.ratio === null ? "" : ` (${ratioText(rank)})`)]] : [];
  fill($("#figures"), ...(density && row.spread.length ? figuresOf(density, row.spread) : []), ...terms(standing));
  const firing = d3.sort(episodes.filter((episode) => episode.end === null), (episode) => -episode.start);
  replace($("#firing"), ...firing.map((episode) => alertBanner(episode, density)));
}

/** An alert's reason is as old as the alert. For `limit`, a later density record has the present figure. */
function reasonNow({ kind, reason, start }, density) {
  if (kind !== "limit" || !density?.beyond || new Date(density.time) < 1000 * start) return [reason];
  const past = Object.entries(density.beyond).filter(([, share]) => share > 0);
  const side = ([end]) => `${end === "low" ? "below" : "above"} ${density.limits ? figure(density.limits[end]) : "its limit"}`;
  const share = percent(d3.sum(past, ([, share]) => share));
  const now = `${source.live ? "Now" : "At the end"} ${share} of the window is ${past.map(side).join(" or ") || "past its limits"}.`;
  return [el("strong", {}, now), ` When it fired: ${reason}`];
}

function alertBanner(episode, density, sensor = null) {
  return el(
    "p",
    { className: `banner ${alertClass(episode)}` },
    sensor,
    badge(episode.kind, alertClass(episode)),
    el("span", {}, ...reasonNow(episode, density)),
    el("small", {}, `${episode.severity}, fired ${moment(1000 * episode.start)}`),
  );
}

/** `zoom` is a range of readings, or null for where nearly all of them lie. `earlier` is a chosen span. */
function showDensities(sensor, peers, earlier, colour, zoom, onZoom) {
  $("#zoom").hidden = !sensor.shape;
  if (!sensor.shape) {
    for (const id of ["now", "peers"]) card(id, () => nothing("No density has been published for this sensor."));
    return;
  }
  const drawn = (one, colour) => ({ ...one, colour, label: list.names.fit(one.name, 220, "12px") });
  const own = drawn(sensor, colour);
  const { limits } = sensor.density;
  const overlaid = earlier?.shape ? [{ ...earlier, colour: EARLIER }] : [];
  const turn = earlier?.ends ? nearest(d3.mean(earlier.ends), sensor.now.median, sensor.period) - d3.mean(earlier.ends) : 0;
  const range = zoom ?? padded(withLimits([...mainRange(sensor.now), ...(earlier?.ends ?? []).map((end) => end + turn)], sensor.density), sensor.period);
  const repeats = atomsWithin(sensor.shape, range).length;
  const outside = shareOutside(sensor.shape, range);
  fill($("#zoom"), zoom ? "Reset zoom" : "Whole range");
  $("#zoom").onclick = () => onZoom(zoom ? null : padded([sensor.density.min, sensor.density.max, ...mainRange(sensor.now)], sensor.period));
  card(
    "now",
    (width) => densityChart([own, ...overlaid], range, width, onZoom, { limits }),
    ...overlaid.flatMap(({ label }) => [key(colour, "now"), key(EARLIER, label)]),
    earlier?.note ?? "Drag to zoom.",
    ...limitKeys(sensor.density),
    repeats > MOST_STEMS && `${repeats} repeated values are smoothed; zoom in to see each.`,
    repeats > 0 && repeats <= MOST_STEMS && "Stems are values that repeat exactly.",
    outside > 0.0005 && `${d3.format(".2~p")(outside)} of readings lie outside this range.`,
    !sensor.exact && "Drawn from quantiles, to keep this report small.",
  );
  const series = [own, ...peers.map((peer, i) => drawn(peer, palette().peers[i]))];
  const together = zoom ?? padded(series.flatMap((one) => mainRange(one.now)), sensor.period);
  if (!peers.length) card("peers", () => nothing("No peers have been compared with this sensor."));
  else {
    const keys = series.map((one) => key(one.colour, one.label));
    card("peers", (width) => densityChart(series, together, width, onZoom, { limits }), ...keys);
  }
}

/** `typed` has the span's ends as the address does, and `covered` the times of what is drawn for it. */
function showHistory(sensor, peers, { typed: { from = "", to = "" }, covered, problem }, onSpan) {
  if ($("#span").dataset.shown !== `${sensor.name}\n${from}\n${to}`) {
    $("#span").dataset.shown = `${sensor.name}\n${from}\n${to}`;
    for (const [end, text] of [[$("#from"), from], [$("#to"), to]]) if (end !== document.activeElement) end.value = text;
  }
  $("#span").onchange = () => onSpan({ from: $("#from").value.trim(), to: $("#to").value.trim() });
  replace($("#problem"), problem ?? "");
  Object.assign($("#clear"), { hidden: !from && !to, onclick: () => onSpan(null) });
  if (sensor.frames.length < 2) {
    const few = `This needs two snapshots.${source.live ? "" : " A replay with --keep rounds makes more of them."}`;
    const why = sensor.exact || !sensor.density ? few : "Left out, to keep this report small.";
    card("past", () => nothing(why));
    return;
  }
  card(
    "past",
    (width) => historyChart(sensor, peers, covered, width, (ends) => {
      letGo($("#span"));
      onSpan({ from: moment(ends[0]), to: moment(d3.utcSecond.ceil(ends[1])) });
    }),
    rampKey(palette().heat, "rare", "common"),
    key("var(--text)", "median"),
    peers.length > 0 && key("var(--muted)", "peers’ medians"),
    sensor.episodes.length > 0 && key("var(--alert)", "alert"),
    ...faultKeys(source.faults(sensor.name)),
    ...limitKeys(sensor.density),
    "Drag to lay a span over the present.",
  );
}

function showMatrix(matrix, chosen, firing, onChoose) {
  if (!(matrix?.sensors.length > 1)) {
    card("matrix", () => nothing("This sensor is alone in its group."));
    return;
  }
  const [near, far] = distanceRange(matrix);
  card(
    "matrix",
    (width) => matrixChart(matrix, chosen, firing, width, onChoose),
    "Wasserstein distance",
    rampKey(palette().distance, `alike, ≤ ${number(near)}`, `${number(far)}, apart`),
    matrix.members > matrix.sensors.length && `A sample: ${matrix.sensors.length} of ${whole(matrix.members)} sensors.`,
    matrix.added && "This sensor’s row is worked out from quantiles.",
  );
}

const SCORES = {
  Distance: "is how far readings must move, on average, to turn one density into the other.",
  Offset: "is how much higher the peer reads over the same stretches of time.",
  Correlation: "is 1 if the two rise and fall together, and 0 if they are unrelated.",
  "Relative error": "is how unequally the two fill their common range, from 0 to 1.",
  "Absolute error": "is 0 for equal densities, and 2 for those that share nothing.",
  Aligned: "is the share of sub-windows in which the two are not different.",
  Verdict: "is unknown if the windows could not have shown a large difference.",
};

function showTables({ neighbours, episodes }) {
  const peer = (one) => [
    el("a", { href: link(one.sensor) }, ...breakable(one.sensor)),
    number(one.wasserstein),
    one.offset === null ? "–" : `${one.offset > 0 ? "+" : ""}${number(one.offset)}`,
    one.correlation === null ? "–" : one.correlation.toFixed(2),
    one.relative_error.toFixed(3),
    one.absolute_error.toFixed(3),
    one.aligned_share === null ? "–" : percent(one.aligned_share),
    badge(one.verdict ?? (one.similar ? "similar" : "different"), one.similar ? "good" : ""),
  ];
  table("neighbours", ["Sensor", ...Object.keys(SCORES)], neighbours.map(peer), "None so far.");
  const explained = Object.entries(SCORES).map(([score, meaning]) => el("span", {}, el("strong", {}, score), ` ${meaning}`));
  fill($("#neighbours .note"), ...(neighbours.length ? explained : []));
  const alert = (episode) => [
    badge(episode.kind, alertClass(episode)),
    episode.severity,
    moment(1000 * episode.start),
    episode.end === null ? "now" : moment(1000 * episode.end),
    episode.reason,
  ];
  table("alerts", ["Kind", "Severity", "Fired (UTC)", "Until", "Reason"], episodes.toReversed().map(alert), "None so far.", replace);
}
