// Ties the list, the panels and the source together. The chosen sensor lives in the address.

const PEERS_DRAWN = 4;
const source = EMBEDDED.report ? reportSource(EMBEDDED.report) : liveSource();
const choose = (sensor) => (location.hash = link(sensor));
const list = new FleetList(choose);
let shown = null;
let zoom = null;
let loads = 0;
let pressed = false;

function draw() {
  $("#empty").hidden = Boolean(shown);
  $("#sensor").hidden = !shown;
  if (!shown) return;
  const { row, sensor, peers, matrix } = shown;
  const firing = new Set(list.rows.filter((other) => other.firing.length).map((other) => other.sensor));
  showHeading(row, sensor);
  showDensities(sensor, peers, row.firing.length ? "var(--alert)" : "var(--accent)", zoom, (range) => {
    zoom = range;
    draw();
  });
  showHistory(sensor, peers);
  showMatrix(matrix, row.sensor, firing, choose);
  showTables(sensor);
}

async function loadDetail(name, centre) {
  const detail = await source.detail(name);
  return detail && readDetail(name, detail, centre);
}

/** Until a sensor is chosen the page follows the top of the list, so that a new alert shows itself. */
async function loadSensor() {
  const load = ++loads;
  const name = new URLSearchParams(location.hash.slice(1)).get("sensor") ?? list.rows[0]?.sensor;
  const row = list.rows.find((other) => other.sensor === name);
  list.choose(name);
  const [sensor, matrix] = row ? await Promise.all([loadDetail(name), source.matrix(row.group, name)]) : [];
  const near = sensor?.neighbours.slice(0, PEERS_DRAWN) ?? [];
  const found = await Promise.all(near.map((peer) => loadDetail(peer.sensor, sensor.density?.mean)));
  const peers = found.filter((peer) => peer?.shape);
  const same = name === shown?.row.sensor;
  if (load !== loads || (same && pressed)) return;
  if (!same) zoom = null;
  shown = sensor ? { row, sensor, peers, matrix } : null;
  const none = source.live ? "Waiting for the first densities…" : "No readings were accepted.";
  $("#empty").textContent = list.rows.length ? `There is no sensor called “${name}”.` : none;
  draw();
}

function showFleet({ rows, full, trouble, behind }) {
  list.update(rows);
  const firing = list.rows.filter((row) => row.firing.length).length;
  $("#summary").replaceChildren(
    el("span", {}, `${counted(rows.length, "sensor")} in ${counted(list.groups, "group")}`),
    firing ? badge(`${whole(firing)} alerting`, "firing") : badge("none alerting", "good"),
    full ? el("span", {}, "The fleet is larger than this page holds; alerting sensors are kept first.") : "",
  );
  document.title = `${firing ? `(${firing}) ` : ""}densiflow${source.live ? "" : " report"}`;
  if (source.live) showConnection(trouble ?? (behind ? "Catching up" : "Live"), Boolean(trouble));
  else $("#connection").textContent = "Report, as of the last reading";
}

function showConnection(text, trouble) {
  Object.assign($("#connection"), { textContent: text, className: trouble ? "trouble" : "live" });
}

function lostContact(error) {
  console.warn(error);
  showConnection("No answer from densiflow view; what is shown is out of date", true);
}

/** A slow refresh waits longer for the next, so a large fleet never keeps the page or the server busy. */
async function refresh() {
  const started = performance.now();
  try {
    showFleet(await source.fleet());
    await loadSensor();
  } catch (error) {
    if (!source.live) throw error;
    lostContact(error);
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
addEventListener("hashchange", () => (source.live ? loadSensor().catch(lostContact) : loadSensor()));
addEventListener("resize", draw);
// A refresh must not replace a chart in the middle of a drag or a click.
addEventListener("pointerdown", ({ button }) => (pressed = button === 0), true);
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (pressed = false), true);
refresh();
