// The overview's tables of incidents and of mutes.

const ONSETS_NAMED = 5;

function showIncidents({ incidents, incident_count: incidentCount, mutes = [] }) {
  const when = (time) => moment(new Date(time));
  const incident = ({ asset, severity, since, until, alerts, sensors, reason }) => [
    el("span", {}, ...breakable(asset)),
    badge(severity, alertClass({ severity, end: until })),
    when(since),
    until ? when(until) : source.live ? "now" : "the end",
    whole(alerts),
    el(
      "span",
      { className: "onsets" },
      ...sensors.slice(0, ONSETS_NAMED).map((sensor) => sensorLink(sensor, 200)),
      sensors.length > ONSETS_NAMED && el("span", {}, `and ${whole(sensors.length - ONSETS_NAMED)} more`),
    ),
    reason,
  ];
  $("#incidents").hidden = !incidents.length;
  const headings = ["Asset", "Severity", "Began (UTC)", "Until", "Alerts", "Sensors, in order of onset", "First reason"];
  table("incidents", headings, incidents.map(incident), "", replace);
  replace($("#incidents .note"), incidentCount > incidents.length ? `${incidents.length} of ${whole(incidentCount)}: those that are firing, then the latest.` : "");
  $("#mutes").hidden = !mutes.length;
  const mute = ({ pattern, until, sensors }) => [pattern, moment(1000 * until), whole(sensors)];
  table("mutes", ["Pattern", "Until (UTC)", "Sensors"], mutes.map(mute), "", replace);
}
