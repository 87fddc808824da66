// The picture of the distances within a group.

const between = ({ sensors: { length: n }, distances }, i, j) =>
  i === j ? 0 : distances[Math.min(i, j) * n - (Math.min(i, j) * (Math.min(i, j) + 1)) / 2 + Math.abs(j - i) - 1];

/** The matrix with one more sensor, beside its nearest. `own` has its distance from each of the others. */
function withSensor(matrix, name, own) {
  const order = d3.range(own.length).toSpliced(d3.minIndex(own) + 1, 0, -1);
  const apart = (i, j) => (i < 0 ? own[j] : j < 0 ? own[i] : between(matrix, i, j));
  const distances = order.flatMap((i, place) => order.slice(place + 1).map((j) => apart(i, j)));
  return { ...matrix, sensors: order.map((i) => matrix.sensors[i] ?? name), distances, added: true };
}

/** The ends of the matrix's logarithmic colour scale. */
function distanceRange({ distances }) {
  const far = d3.max(distances) || 1;
  return [clamp(d3.quantile(distances.filter(Boolean), 0.05) ?? 0, far / 1000, far / 4), far];
}

function matrixChart(matrix, chosen, firing, width, onChoose) {
  const { sensors } = matrix;
  const n = sensors.length;
  const indices = d3.range(n);
  const cells = d3.cross(indices, indices, (row, column) => ({ row, column, distance: between(matrix, row, column) }));
  const own = sensors.indexOf(chosen);
  const { names } = list;
  const labels = sensors.map((sensor) => names.fit(sensor, Math.min(190, 0.36 * width), LABEL_FONT));
  const labelPx = d3.max(labels, (label) => textWidth(label, LABEL_FONT)) + 12;
  const [side, belowPx] = [236, Math.max(70, 0.72 * labelPx + 10)];
  // Label the chosen and the firing sensors, then as many others as fit between them.
  const labelled = (stepPx, leastPx) => {
    const picked = [];
    for (const i of d3.sort(indices, (i) => (i === own ? 0 : firing.has(sensors[i]) ? 1 : 2))) {
      if (picked.every((other) => Math.abs(other - i) * stepPx >= leastPx)) picked.push(i);
    }
    return picked;
  };
  const ink = (i) => (firing.has(sensors[i]) ? "var(--alert)" : i === own ? "var(--text)" : "var(--muted)");
  const axis = { tickFormat: (i) => labels[i], tickSize: 0, fill: ink, label: null };
  const range = distanceRange(matrix);
  const describe = ({ row, column, distance }) => `${labels[row]}\n${labels[column]}\ndistance ${number(distance)}`;
  const chart = Plot.plot({
    style: FRAME.style,
    width,
    height: side + 4 + belowPx,
    marginTop: 4,
    marginLeft: labelPx,
    marginRight: 14,
    marginBottom: belowPx,
    x: { type: "band", domain: indices, padding: n > 30 ? 0 : 0.05, round: false, axis: null },
    y: { type: "band", domain: indices, padding: n > 30 ? 0 : 0.08, round: false, axis: null },
    color: { type: "log", domain: range, clamp: true, interpolate: d3.piecewise(d3.interpolateLab, palette().distance) },
    marks: [
      Plot.axisY(labelled(side / n, 13), axis),
      Plot.axisX(labelled((width - labelPx - 14) / n, 20), { ...axis, tickRotate: -45 }),
      Plot.cell(cells, {
        x: "column",
        y: "row",
        fill: (cell) => Math.max(cell.distance, range[0]),
        shapeRendering: "crispEdges",
      }),
      own >= 0 ? Plot.cell([own], { y: (i) => i, stroke: ink, strokeWidth: 1.5 }) : null,
      Plot.tip(cells, Plot.pointer({ x: "column", y: "row", title: describe })),
    ],
  });
  // By position, not by target: the tip lies over the cells, and there are gaps between them.
  chart.addEventListener("click", (event) => {
    const row = Math.floor(((d3.pointer(event, chart)[1] - 4) * n) / side);
    if (row >= 0 && row < n) onChoose(sensors[row]);
  });
  return chart;
}
