// Members of a group against the median of its means. A rank has a `sensor`, a `gap` and a `ratio`; in a report,
// which ranks over its whole period, it also has their margins and `since`.

const RANKED_AT_EACH_END = 3;
const signed = (text, value) => (value > 0 ? `+${text}` : text);
const gapText = ({ gap }) => signed(number(gap), gap);
/** With the gap's sign: below zero, the lowest member has the largest ratio. */
const ratioText = ({ gap, ratio }) => d3.format("+.1%")(Math.sign(gap) * Math.abs(ratio - 1));
const sinceText = ({ since }) => (!since ? "" : new Date(since) <= source.firstMs ? "from the start" : `since ${day(new Date(since))}`);

/** The lowest and the highest of a group, with a bar for each gap. */
function rankingTable(rows) {
  const ranks = d3.sort(rows.map(source.rank).filter(Boolean), (rank) => rank.gap);
  if (!ranks.length) return [];
  const widest = d3.max(ranks, ({ gap }) => Math.abs(gap)) || 1;
  const margin = (value, format) => (typeof value === "number" ? el("small", {}, ` ± ${format(value)}`) : null);
  const line = (rank) => {
    const reach = (50 * rank.gap) / widest;
    const bar = el("i", { style: `left:${50 + Math.min(reach, 0)}%;width:${Math.abs(reach)}%` });
    return el(
      "li",
      {},
      sensorLink(rank.sensor, 130),
      el("span", { className: "gap" }, bar),
      el("span", {}, gapText(rank), rank.ratio === null && margin(rank.gap_margin, number)),
      el("span", {}, rank.ratio !== null && ratioText(rank), margin(rank.ratio_margin, d3.format(".1%"))),
      el("small", {}, sinceText(rank)),
    );
  };
  const between = ranks.length - 2 * RANKED_AT_EACH_END;
  const lines =
    between > 1
      ? [...ranks.slice(0, RANKED_AT_EACH_END).map(line), el("li", {}, el("small", {}, `${whole(between)} between`)), ...ranks.slice(-RANKED_AT_EACH_END).map(line)]
      : ranks.map(line);
  const title = `Lowest and highest means ${source.live ? "in this window" : "over the whole period"}, against the group’s median`;
  return [el("p", { className: "note" }, title), el("ol", {}, ...lines)];
}
