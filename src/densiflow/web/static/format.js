// Text and elements. Names from the data only ever become text nodes: no script here parses HTML.

const $ = (selector) => document.querySelector(selector);

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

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
const link = (sensor) => `#${new URLSearchParams({ sensor })}`;
const badge = (text, kind = "") => el("span", { className: `badge ${kind}` }, text);

/** Cut in the middle: names in a fleet tend to differ at their end. */
function shorten(name, most) {
  const letters = [...name.replace(/\s+/g, " ")];
  const half = Math.floor((most - 1) / 2);
  return (letters.length > most ? [...letters.slice(0, half), "…", ...letters.slice(-half)] : letters).join("");
}
