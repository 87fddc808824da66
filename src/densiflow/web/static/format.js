// Numbers and times as text.

/** `value`, with the digits needed to tell it from another that is `step` away. */
function number(value, step = Math.abs(value) / 100) {
  if (value === 0) return "0";
  if (!(step > 0)) return d3.format(".7~g")(value);
  const size = Math.floor(Math.log10(Math.abs(value)));
  const last = Math.floor(Math.log10(step) + 1e-9);
  if (size < last - 1) return "0";
  if (size < -4 || last > 5) return d3.format(`.${clamp(size - last, 0, 16)}~e`)(value);
  return d3.format(`,.${clamp(-last, 0, 16)}f`)(value);
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const wrapped = (value, period) => (period ? ((value % period) + period) % period : value);
const percent = d3.format(".3~p");
const whole = d3.format(",");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = d3.utcFormat("%Y-%m-%d %H:%M:%S");
const day = d3.utcFormat("%Y-%m-%d");
const bounds = ([from, to]) => ({ from: from.toISOString(), to: to.toISOString() });
const link = (sensor, span) => `#${new URLSearchParams({ sensor, ...span })}`;

/** A figure that stands alone: as fine as `spread` calls for, and never under three digits of its own. */
function figure(value, spread) {
  if (!(spread > 0)) return d3.format(",.12~g")(value);
  return Math.abs(value) < 1e-12 * spread ? "0" : number(value, Math.min(spread, Math.abs(value)) / 100);
}

function duration(seconds) {
  const units = [[86_400, "days"], [3600, "hours"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
