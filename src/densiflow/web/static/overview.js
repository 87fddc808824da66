// The first view: what is alerting, and a card for each group.

const GROUPS_AT_ONCE = 12;
const ALERTS_LISTED = 5;
const MEMBERS_NAMED = 4;
const CLUSTERS_LISTED = 4;
/** An odd one's curve has at least this share of the area, or it could not be seen in a large group. */
const LEAST_ODD_SHARE = 0.1;

/** `groups` has each one's name, rows, record and first odd ones; `alerting` has the rows that fired last, with their details. */
function showOverview({ groups, alerting, firing, more }, onMore) {
  const lasting = alerting.flatMap(({ row, detail }) => (detail?.episodes ?? []).filter(({ end }) => end === null).map((episode) => ({ row, detail, episode })));
  const banners = d3
    .sort(lasting, ({ episode }) => -episode.start)
    .map(({ row, detail, episode }) => alertBanner(episode, detail.density, el("a", { href: link(row.sensor) }, ...breakable(row.sensor))));
  const others = firing > alerting.length && `${counted(firing - alerting.length, "more alerting sensor")} in the list.`;
  replace($("#alerting"), ...banners, others ? el("p", { className: "note" }, others) : "");
  // Cards outlive a refresh, as does whatever the reader has selected in them.
  d3.select("#groups")
    .selectChildren()
    .data(groups, (group) => group.name)
    .join((enter) => enter.append(() => el("section", {}, el("h3"), el("dl"), el("div", { className: "chart" }), el("ul"), el("div", { className: "ranking" }))))
    .each((group, i, cards) => showGroup(cards[i].children, group));
  Object.assign($("#more"), { hidden: !more, onclick: onMore });
  fill($("#more"), `Show more groups (${whole(more)} left)`);
}

function showGroup([heading, figures, chart, kinds, ranking], { name, rows, record, odd }) {
  const firing = rows.filter((row) => row.firing.length);
  const stale = rows.filter((row) => row.status === "stale").length;
  fill(ranking, ...rankingTable(rows));
  replace(
    heading,
    el("a", { href: link(rows[0].sensor) }, ...breakable(name || "No group")),
    el("small", {}, counted(rows.length, "sensor") + (stale ? `, ${whole(stale)} stale` : "")),
    firing.length ? badge(`${whole(firing.length)} alerting`, severityOf(firing[0])) : "",
  );
  if (!record) {
    fill(figures);
    fill(chart, nothing(source.live ? "Its density comes with its next round." : "This report has no density for it."));
    fill(kinds);
    return;
  }
  const { period, clusters, odd_ones: oddOnes, odd_count: oddCount, pooled } = record;
  const [lowest, highest] = unrolled(record, ["0.01", "0.99"]);
  const spread = unrolled(record, ["0.05", "0.25", "0.5", "0.75", "0.95"]);
  const fine = (value) => figure(value, spread[4] - spread[0]);
  fill(figures, ...figuresOf(record, spread));

  const divided = clusters.length > 1 || oddCount > 0;
  const colour = (i) => (divided ? palette().peers[i] : "var(--accent)");
  const listed = clusters.slice(0, CLUSTERS_LISTED);
  const reach = (highest - lowest) / 6;
  const ends = [lowest - reach, highest + reach].map((end) => (period ? end : clamp(end, record.min, record.max)));
  // An odd one that lies very far off would flatten the rest.
  const inSight = odd.filter(({ now }) => period || Math.abs(now.median - spread[2]) <= 4 * (highest - lowest));
  const oddShare = Math.max(1 / pooled, LEAST_ODD_SHARE);
  const series = [
    { shape: recordShape(record, period), period, colour: "var(--accent)", label: "all readings" },
    ...(divided ? listed : []).map((cluster, i) => {
      return { shape: scaledShape(recordShape(cluster, period), cluster.size / pooled), colour: colour(i), label: `cluster ${i + 1}` };
    }),
    ...inSight.map(({ name, shape }) => ({ shape: scaledShape(shape, oddShare), colour: "var(--text)", dashes: "4 3", label: name })),
  ];
  // A group’s record has few bins, whose steps would pass for structure. Its curve would hide a cluster that stands alone.
  const options = { heightPx: 170, blur: 1, firstOnTop: false };
  const range = padded([...ends, ...inSight.flatMap(({ now }) => [0.05, 0.95].map((share) => now.quantiles[level(share)]))], period);
  fill(chart, densityChart(series, range, chart.clientWidth, null, options));

  const named = (sensors, count) => [
    ...sensors.slice(0, MEMBERS_NAMED).map((sensor) => sensorLink(sensor, 200)),
    count > MEMBERS_NAMED && el("span", {}, `and ${whole(count - MEMBERS_NAMED)} more`),
  ];
  const unlisted = pooled - oddCount - d3.sum(listed, (cluster) => cluster.size);
  const lines = [
    divided && [key("var(--accent)", `All ${whole(pooled)} together`)],
    ...listed.map(({ size, members, quantiles }, i) => [
      key(colour(i), `${size > 1 ? `${whole(size)} alike` : "Alone"}, median ${fine(quantiles["0.5"])}`),
      ...named(members, size),
    ]),
    unlisted > 0 && [`${whole(unlisted)} in smaller clusters`],
    oddCount > 0 && [
      key("repeating-linear-gradient(90deg, var(--text) 0 4px, transparent 0 6px)", `${whole(oddCount)} like no other`),
      ...named(oddOnes.map((one) => one.sensor), oddCount),
      inSight.length > 0 && oddShare > 1 / pooled && el("span", {}, "(drawn enlarged)"),
      inSight.length < odd.length && el("span", {}, `(${odd.length - inSight.length} off the scale)`),
    ],
  ];
  fill(kinds, ...lines.filter(Boolean).map((parts) => el("li", { className: "note" }, ...parts)));
}
