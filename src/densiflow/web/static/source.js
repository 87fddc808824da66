// Where the page gets its data: from inside a report, or from `densiflow view`. Both give the same documents.

function reportSource({ fleet, details, matrices }) {
  const [sensors, groups] = [new Map(details), new Map(matrices)];
  return {
    live: false,
    fleet: async () => fleet,
    detail: async (sensor) => sensors.get(sensor),
    matrix: async (group) => groups.get(group),
  };
}

function liveSource() {
  async function get(path, query = {}) {
    const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(20_000) });
    if (!response.ok) throw new Error(`${path}: HTTP ${response.status}`);
    return response.json();
  }
  return {
    live: true,
    fleet: () => get("fleet"),
    detail: (sensor) => get("sensor", { sensor }),
    matrix: (group, sensor) => get("matrix", { group, sensor }),
  };
}
