// The fleet list. Only the rows in sight exist in the document, so its size does not matter.

const ROW_PX = 48;
const BESIDE_NAME_PX = 30;
const severityOf = (row) => (row.critical ? "firing critical" : row.firing.length ? "firing" : "");
const byName = new Intl.Collator("en", { numeric: true }).compare;

/** The scale that a group's bars share. A circle is cut opposite the members' medians, and is at most one turn long. */
function groupRange(members) {
  const drawn = members.filter((row) => row.spread.length);
  const period = drawn[0]?.period;
  const sum = (part) => d3.sum(drawn, ({ spread }) => part((2 * Math.PI * spread[2]) / period));
  const centre = period ? (Math.atan2(sum(Math.sin), sum(Math.cos)) * period) / (2 * Math.PI) : 0;
  const [low, high] = d3.extent(drawn.flatMap((row) => turnedSpread(row, centre)));
  return { centre, ends: period && high - low > period ? [centre - period / 2, centre + period / 2] : [low, high] };
}

const turnedSpread = ({ spread, period }, centre) => spread.map((value) => value - spread[2] + nearest(spread[2], centre, period));

class FleetList {
  rows = [];
  named = new Map();
  pooled = new Set();
  #matches = [];
  #ranges = new Map();
  names = new Names([]);
  #chosen = null;
  #typed = false;

  constructor(onChoose) {
    $("#fleet").addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe($("#fleet"));
    $("#search").addEventListener("input", () => {
      $("#fleet").scrollTop = 0;
      this.#typed = true;
      this.#filter();
    });
    $("#rows").addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (!row) return;
      this.#typed = false;
      onChoose(row.dataset.sensor);
    });
    $("nav").addEventListener("keydown", (event) => {
      if (event.target.matches("a")) return;
      const at = this.#typed ? -1 : this.#matches.findIndex((row) => row.sensor === this.#chosen);
      const next = { ArrowDown: at + 1, ArrowUp: at - 1, Enter: Math.max(at, 0) }[event.key];
      if (!this.#matches[next]) return;
      event.preventDefault();
      this.#typed = false;
      this.choose(this.#matches[next].sensor);
      onChoose(this.#chosen);
    });
  }

  update({ columns, rows, groups }) {
    this.pooled = new Set(groups);
    const urgency = (row) => (row.critical ? 0 : row.firing.length ? 1 : row.alerts ? 2 : 3);
    this.rows = rows
      .map((row) => Object.fromEntries(columns.map((column, i) => [column, row[i]])))
      .sort((a, b) => urgency(a) - urgency(b) || byName(a.group, b.group) || byName(a.sensor, b.sensor));
    this.named = d3.index(this.rows, (row) => row.sensor);
    this.names = this.names.updated([...this.named.keys()]);
    this.#ranges = d3.rollup(this.rows, groupRange, (row) => row.group);
    this.#filter();
  }

  get groups() {
    return this.#ranges.size;
  }

  choose(sensor) {
    const [fleet, at] = [$("#fleet"), this.#matches.findIndex((row) => row.sensor === sensor)];
    if (sensor !== this.#chosen && at >= 0) {
      fleet.scrollTop = clamp(fleet.scrollTop, (at + 1) * ROW_PX - fleet.clientHeight, at * ROW_PX);
    }
    this.#chosen = sensor;
    this.#draw();
  }

  #filter() {
    const typed = $("#search").value.trim();
    const lower = typed.toLowerCase();
    const words = lower.split(/\s+/).filter(Boolean);
    const fits = ({ sensor, group, status, kinds, critical, muted, labels }) => {
      const text = [sensor, group, status, ...labels, ...kinds, kinds.length ? "alert" : "", critical ? "critical" : "", muted ? "muted" : ""].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    // The name itself, then names with it as a whole part, as plant/s-12/temperature has s-12.
    const part = new RegExp(`(?<![\\p{L}\\p{N}])${lower.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")}(?![\\p{L}\\p{N}])`, "u");
    const rank = ({ sensor }) => (sensor === typed ? 0 : sensor.toLowerCase() === lower ? 1 : part.test(sensor.toLowerCase()) ? 2 : 3);
    this.#matches = typed ? d3.sort(this.rows.filter(fits), rank) : this.rows;
    const count = words.length ? `${whole(this.#matches.length)} of ${whole(this.rows.length)}` : "Alerts first";
    replace($("#matches"), el("span", {}, count), el("span", {}, "Spread in its group, median"));
    $("#rows").style.height = `${this.#matches.length * ROW_PX}px`;
    this.#draw();
  }

  #draw() {
    const first = Math.max(0, Math.floor($("#fleet").scrollTop / ROW_PX) - 4);
    const visible = this.#matches.slice(first, first + Math.ceil($("#fleet").clientHeight / ROW_PX) + 8);
    // Rows outlive a refresh, so that one in the middle of a click does not swallow it.
    d3.select("#rows")
      .selectChildren()
      .data(visible, (row) => row.sensor)
      .join("div")
      .attr("class", (row) => `row ${severityOf(row)}`)
      .attr("role", "option")
      .attr("aria-selected", (row) => row.sensor === this.#chosen)
      .attr("data-sensor", (row) => row.sensor)
      .attr("title", (row) => row.sensor)
      .style("height", `${ROW_PX}px`)
      .style("top", (_, i) => `${(first + i) * ROW_PX}px`)
      .each((row, i, elements) => replace(elements[i], ...this.#cells(row)));
  }

  #cells(row) {
    const { sensor, group, status, spread, firing, alerts } = row;
    const { centre, ends } = this.#ranges.get(group);
    const [place, turned] = [d3.scaleLinear(ends, [0, 100]).clamp(true), turnedSpread(row, centre)];
    // An arc that passes one end of a whole circle comes back in at the other.
    const turns = row.period ? [0, -row.period, row.period] : [0];
    const bars = (from, to, className) =>
      turns
        .filter((turn) => !turn || (to + turn > ends[0] && from + turn < ends[1]))
        .map((turn) => el("i", { className, style: `left:${place(from + turn)}%;width:${place(to + turn) - place(from + turn)}%` }));
    const kinds = firing.length > 2 ? [firing[0], `+${firing.length - 1}`] : firing;
    const notes = [row.muted && "muted", group, status !== "live" && status, !firing.length && alerts && counted(alerts, "past alert")];
    return [
      el("span", { className: "name" }, this.names.fit(sensor, $("#rows").clientWidth - BESIDE_NAME_PX, "600 14px")),
      el("div", { className: "line" }, ...kinds.map((kind) => badge(kind, severityOf(row))), el("small", {}, notes.filter(Boolean).join(" · "))),
      el("div", { className: "spread" }, ...(spread.length ? [...bars(turned[0], turned[4], ""), ...bars(turned[1], turned[3], "half")] : [])),
      el("small", { className: "median" }, spread.length ? figure(spread[2], 5 * (spread[4] - spread[0])) : ""),
    ];
  }
}
