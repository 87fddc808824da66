// The fleet list. Only the rows in sight exist in the document, so its size does not matter.

const ROW_PX = 48;
const byName = new Intl.Collator("en", { numeric: true }).compare;

class FleetList {
  rows = [];
  #matches = [];
  #ranges = new Map();
  #chosen = null;

  constructor(onChoose) {
    $("#fleet").addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe($("#fleet"));
    $("#search").addEventListener("input", () => {
      $("#fleet").scrollTop = 0;
      this.#filter();
    });
    $("#rows").addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (row) onChoose(row.dataset.sensor);
    });
    $("nav").addEventListener("keydown", (event) => {
      const at = this.#matches.findIndex((row) => row.sensor === this.#chosen);
      const next = { ArrowDown: at + 1, ArrowUp: at - 1, Enter: Math.max(at, 0) }[event.key];
      if (!this.#matches[next]) return;
      event.preventDefault();
      const fleet = $("#fleet");
      fleet.scrollTop = clamp(fleet.scrollTop, (next + 1) * ROW_PX - fleet.clientHeight, next * ROW_PX);
      this.choose(this.#matches[next].sensor);
      onChoose(this.#chosen);
    });
  }

  /** Take store.Row arrays. */
  update(rows) {
    const urgency = (row) => (row.firing.length ? 0 : row.alerts ? 1 : 2);
    this.rows = rows
      .map(([sensor, group, status, spread, firing, alerts]) => ({ sensor, group, status, spread, firing, alerts }))
      .sort((a, b) => urgency(a) - urgency(b) || byName(a.group, b.group) || byName(a.sensor, b.sensor));
    const range = (members) => [d3.min(members, (row) => row.spread[0]), d3.max(members, (row) => row.spread[4])];
    this.#ranges = d3.rollup(this.rows, range, (row) => row.group);
    this.#filter();
  }

  get groups() {
    return this.#ranges.size;
  }

  choose(sensor) {
    this.#chosen = sensor;
    this.#draw();
  }

  #filter() {
    const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
    this.#matches = this.rows.filter((row) => {
      const text = [row.sensor, row.group, row.status, ...row.firing].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const count = words.length ? `${whole(this.#matches.length)} of ${whole(this.rows.length)}` : "Alerts first";
    $("#matches").replaceChildren(el("span", {}, count), el("span", {}, "Spread in its group, median"));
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
      .attr("class", (row) => (row.firing.length ? "row firing" : "row"))
      .attr("role", "option")
      .attr("aria-selected", (row) => row.sensor === this.#chosen)
      .attr("data-sensor", (row) => row.sensor)
      .attr("title", (row) => row.sensor)
      .style("height", `${ROW_PX}px`)
      .style("top", (_, i) => `${(first + i) * ROW_PX}px`)
      .each((row, i, elements) => elements[i].replaceChildren(...this.#cells(row)));
  }

  #cells({ sensor, group, status, spread, firing, alerts }) {
    const place = d3.scaleLinear(this.#ranges.get(group), [0, 100]);
    const bar = (from, to) => el("i", { style: `left:${place(from)}%;width:${place(to) - place(from)}%` });
    const notes = [group, status !== "live" && status, !firing.length && alerts && counted(alerts, "past alert")];
    return [
      el("div", { className: "line" }, el("span", { className: "name" }, sensor), ...firing.map((kind) => badge(kind, "firing"))),
      el("div", { className: "spread" }, ...(spread.length ? [bar(spread[0], spread[4]), bar(spread[1], spread[3])] : [])),
      el("small", {}, notes.filter(Boolean).join(" · ")),
      el("small", { className: "median" }, spread.length ? number(spread[2], (spread[4] - spread[0]) / 20) : ""),
    ];
  }
}
