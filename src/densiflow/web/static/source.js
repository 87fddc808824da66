// Where the page gets its data: from inside a report, or from `densiflow view`. Both give the same documents.

const ranked = (rank) => (typeof rank?.gap === "number" ? rank : null);

function reportSource({ about, fleet, details, windows, groups, neighbourFields, rankFields, ranking, matrices }) {
  const [sensors, histories, records, samples] = [details, windows, groups, matrices].map((pairs) => new Map(pairs));
  const neighbour = (values) => Object.fromEntries(d3.zip(neighbourFields, values));
  const ranks = new Map(ranking.map((values) => [values[0], Object.fromEntries(d3.zip(rankFields, values))]));
  const faults = faultsBySensor(about.truth);
  return {
    live: false,
    about,
    faults: (sensor) => faults.get(sensor) ?? [],
    firstMs: about.period ? 1000 * about.period[0] : NaN,
    rank: ({ sensor }) => ranked(ranks.get(sensor)),
    fleet: async () => fleet,
    detail: async (sensor) => {
      const detail = sensors.get(sensor);
      return detail && { ...detail, neighbours: detail.neighbours.map(neighbour) };
    },
    group: async (group) => records.get(group),
    frames: async (sensor) => ({ frames: histories.get(sensor) ?? "" }),
    span: async () => null,
    // One sample of each group is stored, so a sensor outside it is measured against it here.
    matrix: async (group, sensor) => {
      const matrix = samples.get(group);
      if (!sensors.get(sensor).density || matrix.sensors.includes(sensor)) return matrix;
      const [own, ...others] = [sensor, ...matrix.sensors].map((name) => readDetail(name, sensors.get(name)));
      return withSensor(matrix, sensor, others.map((other) => frameDistance(own.now, other.now, own.period)));
    },
  };
}

function liveSource() {
  /** Null if there is no such thing, or none yet. History takes longer, and its reader tries again after a 503. */
  async function get(path, query = {}, { timeoutMs = 10_000, absent = [404, 503] } = {}) {
    const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(timeoutMs) });
    if (absent.includes(response.status)) return null;
    if (!response.ok) throw new Error(`${path}: HTTP ${response.status}`);
    return response.json();
  }
  const ofHistory = { timeoutMs: 300_000, absent: [404] };
  return {
    live: true,
    faults: () => [],
    firstMs: NaN,
    rank: ranked,
    fleet: () => get("fleet", {}, { absent: [] }),
    detail: (sensor) => get("sensor", { sensor }),
    group: (group) => get("group", { group }),
    frames: (sensor, from) => get("frames", { sensor, from: from.toISOString() }, ofHistory),
    span: (sensor, ...span) => get("span", { sensor, ...bounds(span) }, ofHistory),
    matrix: (group, sensor) => get("matrix", { group, sensor }),
  };
}
