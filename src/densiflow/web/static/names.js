// Long names, cut so that what tells them apart remains: …/building-7…/compressor-01…

const ruler = document.createElement("canvas").getContext("2d");
const FAMILY = getComputedStyle(document.body).fontFamily;

function textWidth(text, font) {
  ruler.font = `${font} ${FAMILY}`;
  return ruler.measureText(text).width;
}

class Names {
  #sorted;
  #fitted = new Map();

  constructor(names) {
    this.#sorted = names.toSorted();
  }

  /** These, if they are still the names: what has been fitted then holds. */
  updated(names) {
    const fresh = new Names(names);
    return d3.every(fresh.#sorted, (name, i) => name === this.#sorted[i]) && names.length === this.#sorted.length ? this : fresh;
  }

  fit(name, px, font) {
    const key = `${Math.floor(px)} ${font} ${name}`;
    if (!this.#fitted.has(key)) this.#fitted.set(key, this.#cut(name, Math.floor(px), font));
    return this.#fitted.get(key);
  }

  /** The name, or as much of it as fits in `px`: the words where it parts from the others, then those nearby. */
  #cut(name, px, font) {
    if (textWidth(name, font) <= px) return name;
    const words = [...name.matchAll(/[^\p{L}\p{N}]?(?:\p{L}{1,12}|\p{N}{1,8})|./gsu)];
    const forks = this.#forks(name).map((at) => words.findLastIndex((word) => word.index <= at));
    // What stands before a number says what it counts, so that side comes first.
    const farness = (i) => d3.min(forks, (fork, n) => (i <= fork ? fork - i : 1.5 * (i - fork)) + n / 100);
    const kept = new Set();
    const cut = () => words.map(([word], i) => (kept.has(i) ? word : i && !kept.has(i - 1) ? "" : "…")).join("");
    let text = "…";
    for (const i of d3.sort(words.keys(), farness)) {
      kept.add(i);
      if (textWidth(cut(), font) > px) break;
      text = cut();
    }
    return text;
  }

  /** The places where some other name, the same so far, goes on differently. The last comes first. */
  #forks(name) {
    const forks = [];
    let [low, high] = [0, this.#sorted.length];
    for (let at = 0; at < name.length && high - low > 1; at++) {
      const by = d3.bisector((other) => other.slice(0, at + 1));
      const [from, to] = [by.left, by.right].map((find) => find(this.#sorted, name.slice(0, at + 1), low, high));
      if (to - from < high - low) forks.unshift(at);
      [low, high] = [from, to];
    }
    return high - low > 1 || !forks.length ? [name.length - 1, ...forks] : forks;
  }
}
