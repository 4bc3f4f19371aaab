// What every part of the page is made of. Strings only ever become text nodes, never markup.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const note = (text) => element("p", { className: "note" }, text);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function unitOf(ns) {
  return ns >= 1e9 ? [1e9, "s"] : ns >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
}

function duration(ns) {
  const [unit, name] = unitOf(ns);
  const value = ns / unit;
  return `${value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${name}`;
}

// Round times between two others, at most `most` intervals apart, each with its label.
function ticks(from, to, most) {
  const least = Math.max((to - from) / most, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const [unit, name] = unitOf(to);
  const decimals = Math.max(0, Math.ceil(-Math.log10(gap / unit) - 1e-9));
  const first = Math.ceil(from / gap);
  return Array.from({ length: Math.max(0, Math.floor(to / gap) - first + 1) }, (_, at) => {
    const time = (first + at) * gap;
    return [time, `${(time / unit).toFixed(decimals)} ${name}`];
  });
}

// `describe` gets the pointer's place inside the target, and gives a string or nothing.
function explainOnHover(target, describe) {
  const tip = document.getElementById("tip");
  target.addEventListener("pointerleave", () => (tip.hidden = true));
  target.addEventListener("pointermove", (event) => {
    const box = target.getBoundingClientRect();
    tip.textContent = describe(event.clientX - box.left, event.clientY - box.top) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  });
}

// A canvas as wide as its parent, which `paint` fills again whenever its look may have changed.
function drawing(label, height, paint) {
  const canvas = element("canvas", { role: "img", ariaLabel: label });
  canvas.style.height = `${height}px`;
  canvas.repaint = () => {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    paint(pen, canvas.clientWidth);
  };
  new ResizeObserver(canvas.repaint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", canvas.repaint);
  return canvas;
}

// Buttons of which one is pressed, and below them what `build` makes for that one.
function chooser(choices, label, build) {
  const shown = element("div");
  const buttons = choices.map((choice) => {
    const button = element("button", {}, label(choice));
    button.onclick = () => {
      for (const each of buttons) each.ariaPressed = each === button;
      shown.replaceChildren(...build(choice));
    };
    return button;
  });
  buttons[0].onclick();
  return [element("div", { className: "controls" }, ...buttons), shown];
}

function legend(entries) {
  const items = entries.map(([name, background]) => {
    const swatch = element("i");
    swatch.style.background = background;
    return element("li", {}, swatch, name);
  });
  return element("ul", { className: "legend" }, ...items);
}
