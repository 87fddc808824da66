// Ties the list, the panels and the source together. The chosen sensor and span live in the address.

const PEERS_DRAWN = 4;
const source = EMBEDDED.report ? reportSource(EMBEDDED.report) : liveSource();
const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const choose = (sensor) => (location.hash = link(sensor));
const list = new FleetList(choose);
const past = new Past(source, () => draw());
let shown = null;
/** On a report's first view, the sensors that had alerts or known faults. */
let happened = null;
let zoom = null;
let groupsShown = GROUPS_AT_ONCE;
let loads = 0;
let pressed = false;

function draw() {
  if (pressed) return;
  $("#empty").hidden = Boolean(shown);
  $("#overview").hidden = !shown?.groups;
  $("#sensor").hidden = !shown?.sensor;
  $("#home").ariaCurrent = shown?.groups ? "page" : null;
  $("#report").hidden = !happened;
  if (happened) showReport(source.about, happened);
  if (shown?.groups) {
    showOverview(shown, () => {
      groupsShown += 2 * GROUPS_AT_ONCE;
      reload();
    });
  } else if (shown) drawSensor(shown);
  $("#held").hidden = !(source.live && $("main > :not([hidden]) [data-held]"));
}

function drawSensor({ row, sensor, peers, matrix }) {
  const firing = new Set(list.rows.filter((other) => other.firing.length).map((other) => other.sensor));
  const colour = row.critical ? "var(--alert)" : row.firing.length ? "var(--warning)" : "var(--accent)";
  const { withPast, problem, earlier } = past.of(sensor, address());
  showHeading(row, sensor);
  showDensities(sensor, peers, earlier, colour, zoom, (range) => {
    zoom = range;
    draw();
  });
  showHistory(withPast, peers, { typed: address(), covered: earlier?.covered, problem }, (chosen) => (location.hash = link(row.sensor, chosen)));
  showMatrix(matrix, row.sensor, firing, choose);
  showTables(sensor);
}

async function loadDetail(name, centre) {
  const detail = await source.detail(name);
  return detail && readDetail(name, detail, centre);
}

async function loadSensor(name) {
  const row = list.named.get(name);
  const [sensor, matrix] = row ? await Promise.all([loadDetail(name), source.matrix(row.group, name)]) : [];
  if (!sensor) return null;
  const near = sensor.neighbours.filter((peer) => list.named.has(peer.sensor)).slice(0, PEERS_DRAWN);
  const found = await Promise.all(near.map((peer) => loadDetail(peer.sensor, sensor.density?.mean)));
  return { row, sensor, peers: found.filter((peer) => peer?.shape), matrix };
}

/** The list is in order of urgency, and so the groups are. */
async function loadOverview() {
  const all = d3.groups(list.rows, (row) => row.group);
  const firing = d3.sort(list.rows.filter((row) => row.firing.length), (row) => -row.fired);
  const group = async ([name, rows]) => {
    const record = list.pooled.has(name) ? await source.group(name) : null;
    const named = (record?.odd_ones ?? []).slice(0, MEMBERS_NAMED);
    const odd = await Promise.all(named.map(({ sensor }) => loadDetail(sensor, record.quantiles["0.5"])));
    return { name, rows, record, odd: odd.filter((one) => one?.shape) };
  };
  const [groups, alerting] = await Promise.all([
    Promise.all(all.slice(0, groupsShown).map(group)),
    Promise.all(firing.slice(0, ALERTS_LISTED).map(async (row) => ({ row, detail: await source.detail(row.sensor) }))),
  ]);
  return all.length ? { groups, alerting, firing: firing.length, more: all.length - groups.length } : null;
}

function loadAlerted() {
  const alerted = list.rows.filter((row) => row.alerts || source.faults(row.sensor).length);
  return Promise.all(alerted.map(async (row) => ({ row, episodes: (await source.detail(row.sensor)).episodes })));
}

/** A lone sensor needs no overview. */
async function load() {
  const number = ++loads;
  const name = address().sensor ?? (list.rows.length === 1 ? list.rows[0].sensor : undefined);
  list.choose(name);
  const loaded = await (name === undefined ? loadOverview() : loadSensor(name));
  const alerted = source.live || address().sensor !== undefined ? null : await loadAlerted();
  if (number !== loads) return;
  if (name !== shown?.row?.sensor) {
    zoom = null;
    letGo($("main"));
    $("main").scrollTo(0, 0);
    // On a narrow screen the window scrolls, and the list stands above `main`.
    scrollTo(0, Math.min(scrollY, $("main").offsetTop - $("header").offsetHeight));
  }
  [shown, happened] = [loaded, alerted];
  const none = source.live ? "Waiting for the first densities…" : "No readings were accepted.";
  fill($("#empty"), list.rows.length ? `There is no sensor called “${name}”.` : none);
  draw();
}

const reload = () => (source.live ? load().catch((error) => showLostContact(error, list)) : load());

/** A slow refresh waits longer for the next, so a large fleet never keeps the page or the server busy. */
async function refresh() {
  const started = performance.now();
  try {
    const fleet = await source.fleet();
    list.update(fleet);
    showFleet(fleet, list);
    showIncidents(fleet);
    await load();
  } catch (error) {
    if (!source.live) throw error;
    showLostContact(error, list);
  }
  if (source.live) setTimeout(refresh, clamp(5 * (performance.now() - started), 1500, 8000));
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  $("#theme").textContent = dark ? "Light" : "Dark";
  $("#theme").onclick = () => setTheme(!dark);
  draw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);
addEventListener("hashchange", reload);
addEventListener("resize", draw);
// A refresh must not replace a chart in the middle of a drag or a click.
addEventListener("pointerdown", ({ button, target }) => (pressed = button === 0 && !target.matches("input, select")), true);
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressed = false), type !== "blur");
refresh();
