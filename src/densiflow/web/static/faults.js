// A report's known faults: their table, and their marks on the timelines.

const FAULT_STATES = {
  caught: { text: "caught", colour: "var(--good)", kind: "good" },
  missed: { text: "missed", colour: "var(--atom)", kind: "missed" },
  no_sensor: { text: "no sensor matches" },
  outside: { text: "outside the period" },
  unscored: { text: "before the baseline’s end" },
};

/** By sensor, its faults that were caught or missed. */
function faultsBySensor(truth) {
  const scored = d3.group(truth?.faults.filter(({ state }) => FAULT_STATES[state].colour) ?? [], (fault) => fault.pattern);
  const found = new Map();
  for (const [pattern, sensors] of truth?.sensors ?? []) {
    for (const sensor of scored.has(pattern) ? sensors : []) found.set(sensor, found.get(sensor)?.concat(scored.get(pattern)) ?? scored.get(pattern));
  }
  return found;
}

/** What is drawn of a fault within a span of milliseconds. */
const faultBand = ({ pattern, start, end, state }, span) => ({
  from: new Date(clamp(1000 * start, ...span)),
  to: new Date(clamp(1000 * end, ...span)),
  colour: FAULT_STATES[state].colour,
  text: `${pattern}: known fault, ${state}\n${moment(1000 * start)} to ${moment(1000 * end)}`,
});
const FAULT_BAND = { x1: "from", x2: "to", fillOpacity: 0.18, strokeWidth: 1.2, className: "fault" };

const faultKeys = (faults) =>
  ["caught", "missed"].filter((state) => faults.some((fault) => fault.state === state)).map((state) => key(FAULT_STATES[state].colour, `known fault, ${state}`));

function showKnownFaults(truth) {
  $("#truth").hidden = !truth;
  if (!truth) return;
  const line = ({ pattern, start, end, state, caught_by: sensor, caught_at: at }) => [
    list.named.has(pattern) ? sensorLink(pattern, 300) : pattern,
    badge(FAULT_STATES[state].text, FAULT_STATES[state].kind),
    moment(1000 * start),
    moment(1000 * end),
    sensor === null ? "" : el("span", {}, `${duration(at - start)} after its start, on `, sensorLink(sensor, 200)),
  ];
  fill($("#score"), truth.score);
  table("truth", ["Sensor", "Result", "From (UTC)", "To", "First alert"], truth.faults.map(line), "The table lists no fault.");
  fill($("#truth .note"), truth.count > truth.faults.length ? `${whole(truth.faults.length)} of ${whole(truth.count)} are listed and drawn.` : "");
}
