// Densities as the charts need them. A shape is `edges`, the `shares` below each edge, and `atoms`.
// One with a `period` repeats along the axis, so that angles near 358 and near 2 are drawn side by side.

const EMBEDDED = JSON.parse($("#data").textContent);
const LEVELS = EMBEDDED.levels;
const level = (share) => d3.minIndex(LEVELS, (other) => Math.abs(other - share));

/** Unpack history.FRAME. */
function readFrames(base64) {
  const bytes = new DataView(Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)).buffer);
  return d3.range(0, bytes.byteLength, 40 + 4 * LEVELS.length).map((at) => {
    const [time, start, end, count, median] = d3.range(5).map((i) => bytes.getFloat64(at + 8 * i, true));
    const quantiles = LEVELS.map((_, i) => median + bytes.getFloat32(at + 40 + 4 * i, true));
    return { time: new Date(1000 * time), start: 1000 * start, end: 1000 * end, count, median, quantiles };
  });
}

/** Equal quantiles are a point mass. It also takes the steps up to it and on from it, which would fill a gap. */
function frameShape({ quantiles, period }) {
  const shares = [0];
  const atoms = new Map(quantiles.filter((value, i) => value === quantiles[i - 1]).map((value) => [value, 0]));
  for (let i = 1; i < LEVELS.length; i++) {
    const mass = (LEVELS[i] - LEVELS[i - 1]) / (LEVELS.at(-1) - LEVELS[0]);
    const ends = [quantiles[i - 1], quantiles[i]].filter((value) => atoms.has(value));
    for (const value of ends) atoms.set(value, atoms.get(value) + mass / ends.length);
    shares.push(shares.at(-1) + (ends.length ? 0 : mass));
  }
  return { edges: quantiles, shares, atoms: [...atoms], period };
}

/** The same angle, within half a turn of `centre`. Without a period, the value itself. */
const nearest = (value, centre, period) => (period ? value + period * Math.round((centre - value) / period) : value);

/** A record's quantiles at rising `levels`. Angles are unrolled to either side of the median, so that they ascend. */
function unrolled({ quantiles, period }, levels) {
  const values = Object.values(quantiles);
  const arcs = [0, ...d3.cumsum(d3.pairs(values, (low, high) => wrapped(high - low, period)))];
  const arc = (level) => arcs[Object.keys(quantiles).indexOf(level)];
  return levels.map((level) => (period ? quantiles["0.5"] + arc(level) - arc("0.5") : quantiles[level]));
}

function turnedFrames(base64, centre, period) {
  return readFrames(base64).map((frame) => {
    const turn = nearest(frame.median, centre, period) - frame.median;
    return { ...frame, period, median: frame.median + turn, quantiles: frame.quantiles.map((quantile) => quantile + turn) };
  });
}

/** Of a record with `edges`, `mass` and `atoms`. */
const recordShape = ({ edges, mass, atoms }, period) => ({ edges, shares: [0, ...d3.cumsum(mass)], atoms, period });

function averageShape(shapes, weights) {
  const total = d3.sum(weights);
  const every = d3.sort(new Set(shapes.flatMap((shape) => shape.edges)));
  const edges = every.filter((_, i) => i % Math.ceil(every.length / 400) === 0 || i === every.length - 1);
  const shares = edges.map((edge) => d3.sum(shapes, (shape, i) => weights[i] * smoothShareBelow(shape, edge)) / total);
  const masses = (same) => d3.sum(same, ([, mass]) => mass) / total;
  const atoms = d3.rollups(shapes.flatMap((shape, i) => shape.atoms.map(([value, mass]) => [value, weights[i] * mass])), masses, ([value]) => value);
  return { edges, shares, atoms: d3.sort(atoms, ([value]) => value), period: shapes[0].period };
}

const scaledShape = (shape, share) => ({
  ...shape,
  shares: shape.shares.map((below) => share * below),
  atoms: shape.atoms.map(([value, mass]) => [value, share * mass]),
});

/** A sensor made ready to draw, its angles turned towards `centre`. A large report has only quantiles of most. */
function readDetail(name, detail, centre) {
  const { density } = detail;
  const period = density?.period;
  const frames = turnedFrames(detail.frames, centre ?? density?.mean, period);
  const exact = Boolean(density?.mass.length || density?.atoms.length);
  const now = density && (frames.find((frame) => Math.abs(frame.time - new Date(density.time)) < 2) ?? frames.at(-1));
  const shape = exact ? recordShape(density, period) : now && frameShape(now);
  return { ...detail, name, period, frames, now, exact, shape };
}

function smoothShareBelow({ edges, shares }, value) {
  const i = d3.bisectRight(edges, value);
  if (i === 0) return 0;
  if (i === edges.length) return shares.at(-1);
  return shares[i - 1] + ((shares[i] - shares[i - 1]) * (value - edges[i - 1])) / (edges[i] - edges[i - 1]);
}

/** The mass, atoms aside, in equal cells. A peak narrower than a cell keeps its area and cannot be missed. */
function cellMasses(shape, [low, high], cells) {
  const turns = shape.period ? [-2, -1, 0, 1, 2].map((turn) => turn * shape.period) : [0];
  const below = d3
    .range(cells + 1)
    .map((i) => d3.sum(turns, (turn) => smoothShareBelow(shape, low + ((high - low) * i) / cells + turn)));
  return d3.pairs(below, (a, b) => b - a);
}

function atomsWithin({ atoms, period }, [low, high]) {
  return atoms
    .map(([value, mass]) => [nearest(value, (low + high) / 2, period), mass])
    .filter(([value]) => value >= low && value <= high);
}

const MOST_STEMS = 24;

/** Rounded readings make a thicket of point masses. If more than fit lie in `range`, the light ones join the curve. */
function uncrowded(shape, range) {
  if (atomsWithin(shape, range).length <= MOST_STEMS) return shape;
  const heavy = Math.max(0.05, 4 * d3.median(shape.atoms, ([, mass]) => mass));
  const light = shape.atoms.filter(([, mass]) => mass < heavy);
  const values = light.map(([value]) => value);
  const [low, high] = d3.extent([...values, ...shape.edges]);
  // Each becomes a triangle that reaches some way along its nearer side, so that gaps between modes stay empty.
  const k = Math.ceil(light.length / 7);
  const triangles = light.map(([value, mass], i) => {
    const reach = d3.min([value - values[i - k], values[i + k] - value]);
    const below = (x) => {
      const u = clamp((x - value) / reach, -1, 1);
      return 0.5 + u - (u * Math.abs(u)) / 2;
    };
    const corners = [-1, -0.5, 0, 0.5, 1].map((u) => clamp(value + u * reach, low, high));
    return { corners, share: (x) => (mass * (below(x) - below(low))) / (below(high) - below(low)) };
  });
  const edges = d3.sort(new Set([...shape.edges, ...triangles.flatMap((triangle) => triangle.corners)]));
  const shares = edges.map((x) => smoothShareBelow(shape, x) + d3.sum(triangles, (triangle) => triangle.share(x)));
  return { ...shape, edges, shares, atoms: shape.atoms.filter(([, mass]) => mass >= heavy) };
}

/** The median and the mean. Angles must be unrolled. */
function centresOf({ edges, shares, atoms, period }) {
  const bins = d3.pairs(edges).map(([low, high], i) => [(low + high) / 2, shares[i + 1] - shares[i]]);
  const parts = d3.sort([...bins, ...atoms], ([value]) => value);
  const average = (of) => d3.sum(parts, ([value, mass]) => mass * of(value));
  const around = (part) => average((value) => part((2 * Math.PI * value) / period));
  const mean = period ? (Math.atan2(around(Math.sin), around(Math.cos)) * period) / (2 * Math.PI) : parts[0][0] + average((value) => value - parts[0][0]);
  const below = (x) => smoothShareBelow({ edges, shares }, x) + d3.sum(atoms, ([value, mass]) => (value <= x ? mass : 0));
  let [low, high] = d3.extent([...edges, ...atoms.map(([value]) => value)]);
  for (let step = 0; step < 60; step++) [low, high] = below((low + high) / 2) < 0.5 ? [(low + high) / 2, high] : [low, (low + high) / 2];
  return [high, mean];
}

function shareOutside(shape, range) {
  return 1 - d3.sum(cellMasses(shape, range, 1)) - d3.sum(atomsWithin(shape, range), ([, mass]) => mass);
}

/** Where nearly all readings lie. A few far outliers are left out, or they would flatten the rest. */
function mainRange({ quantiles }) {
  const [low, high] = [quantiles[level(0.025)], quantiles[level(0.975)]];
  const reach = 2 * (high - low) || Infinity;
  return [Math.max(quantiles[0], low - reach), Math.min(quantiles.at(-1), high + reach)];
}

/** The values, and those of a record's limits that lie near enough not to flatten them. */
function withLimits(values, record) {
  const [low, high] = d3.extent(values);
  return [...values, ...limitsWithin(record?.limits, [low - 2 * (high - low), high + 2 * (high - low)], record?.period)];
}

/** A range around `values`, of at most one turn. */
function padded(values, period) {
  const [low, high] = d3.extent(values);
  if (period && 1.14 * (high - low) > period) return [(low + high - period) / 2, (low + high + period) / 2];
  const size = Math.max(Math.abs(low), Math.abs(high));
  const margin = high > low ? Math.max(0.07 * (high - low), 1e-13 * size) : size / 20 || 1;
  return [low - margin, high + margin];
}

/** The Wasserstein distance of two frames, as far as their quantiles tell. */
function frameDistance(one, other, period) {
  const turn = nearest(other.median, one.median, period) - other.median;
  const weight = (i) => ((LEVELS[i + 1] ?? 2 - LEVELS[i]) - (LEVELS[i - 1] ?? -LEVELS[i])) / 2;
  return d3.sum(LEVELS, (_, i) => weight(i) * Math.abs(one.quantiles[i] - other.quantiles[i] - turn));
}
