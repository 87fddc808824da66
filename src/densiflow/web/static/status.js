// The header: how many sensors are alerting, and whether that is current.

let lastStatus = null;

function showFleet({ full, status }, list) {
  lastStatus = status && { ...status, at: Date.now() };
  showStatus(status, list);
  $("#full").hidden = !full;
}

/** Without a status it is a report. Nothing is green, and no absence of alerts is claimed, unless results flow. */
function showStatus(status, list) {
  const { state = "report", message = "Report. Densities are as of the last reading", age = null } = status ?? {};
  const trouble = ["waiting", "no_worker", "no_kafka", "no_answer"].includes(state);
  const firing = list.rows.filter((row) => row.firing.length).length;
  const fired = state === "report" && d3.sum(list.rows, (row) => row.alerts);
  const calm = { live: badge("none alerting", "good"), report: fired ? "" : badge("no alerts", "good") }[state] ?? badge("no alerts known");
  replace(
    $("#summary"),
    el("span", {}, `${counted(list.rows.length, "sensor")} in ${counted(list.groups, "group")}`),
    fired ? badge(`${counted(fired, "alert")} in the period`) : "",
    firing ? badge(`${whole(firing)} alerting${status ? "" : " at the end"}`, severityOf(list.rows[0])) : calm,
  );
  const newest = age === null ? "" : `the newest result is ${duration(age)} old`;
  const text = trouble && newest ? `${message}. What is shown is out of date: ${newest}.` : state === "quiet" && newest ? `${message} for ${duration(age)}` : message;
  if ($("#connection").textContent !== text) $("#connection").textContent = text;
  $("#connection").className = trouble ? "trouble" : state;
  document.title = `${trouble ? "⚠ " : ""}${firing ? `(${firing}) ` : ""}densiflow${status ? "" : " report"}`;
}

function showLostContact(error, list) {
  console.warn(error);
  const age = typeof lastStatus?.age === "number" ? lastStatus.age + (Date.now() - lastStatus.at) / 1000 : null;
  showStatus({ state: "no_answer", message: "No answer from densiflow view", age }, list);
}
