// A stretch of one rank's trace, which zooms and pans.

const SPAN_HEIGHT = 17;
const AXIS_HEIGHT = 20;
const DEEPEST = 60;
const MAX_LINES = 600; // browsers limit the height of a canvas
const PATH_COLOUR = "#e0261b";
const NARROWEST_VIEW_NS = 100;

// Gives each row a line for its name, and below that each span the first line that is free.
function layOut({ rows, names }) {
  const lines = [];
  let tooDeep = 0;
  for (const row of rows) {
    const levels = [];
    for (const [start, length, name] of row.spans) {
      let level = levels.find((spans) => spans.at(-1).end <= start);
      if (!level && levels.length < Math.min(DEEPEST, MAX_LINES - lines.length)) levels.push((level = []));
      if (level) level.push({ start, end: start + length, name: names[name] });
      else tooDeep++;
    }
    const path = row.path.map(([start, length]) => ({ start, end: start + length }));
    if (levels.length > 0) lines.push({ title: row.name, spans: [], path }, ...levels.map((spans) => ({ spans })));
  }
  return { lines, tooDeep };
}

const spanColours = new Map();

function spanColour(name) {
  if (!spanColours.has(name)) {
    const hue = [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 359, 7);
    spanColours.set(name, `hsl(${hue} 55% 76%)`);
  }
  return spanColours.get(name);
}

function paintSpans(pen, spans, top, width, view) {
  const scale = width / (view.to - view.from);
  let paintedTo = -1;
  for (const span of spans) {
    const left = Math.max((span.start - view.from) * scale, 0);
    const right = Math.min((span.end - view.from) * scale, width);
    if (right < left || (right < paintedTo && !view.wanted)) continue;
    const room = right - left;
    pen.globalAlpha = span.name.toLowerCase().includes(view.wanted) ? 1 : 0.15;
    pen.fillStyle = spanColour(span.name);
    pen.fillRect(left, top, Math.max(room - 0.5, 0.7), SPAN_HEIGHT - 1);
    paintedTo = Math.max(right, left + 0.7);
    if (room < 30) continue;
    pen.save();
    pen.beginPath();
    pen.rect(left, top, room - 3, SPAN_HEIGHT);
    pen.clip();
    pen.fillStyle = "#1c2330";
    pen.fillText(span.name, left + 3, top + SPAN_HEIGHT / 2);
    pen.restore();
  }
  pen.globalAlpha = 1;
}

// A bar above the row, wherever the critical path runs on it.
function paintPath(pen, path, top, width, view) {
  const scale = width / (view.to - view.from);
  pen.fillStyle = PATH_COLOUR;
  for (const { start, end } of path) {
    const left = Math.max((start - view.from) * scale, 0);
    const right = Math.min((end - view.from) * scale, width);
    if (right >= left) pen.fillRect(left, top + SPAN_HEIGHT - 4, Math.max(right - left, 0.7), 3);
  }
}

function paintTimeline(pen, width, lines, view) {
  const [line, faint, ink] = ["line", "faint", "ink"].map(colour);
  for (const [time, label] of ticks(view.from, view.to, width / 100)) {
    const x = ((time - view.from) / (view.to - view.from)) * width;
    pen.fillStyle = line;
    pen.fillRect(x, 0, 1, AXIS_HEIGHT + lines.length * SPAN_HEIGHT);
    pen.fillStyle = faint;
    pen.fillText(label, x + 4, AXIS_HEIGHT / 2);
  }
  lines.forEach(({ title, spans, path }, at) => {
    const top = AXIS_HEIGHT + at * SPAN_HEIGHT;
    pen.fillStyle = ink;
    if (title) pen.fillText(title, 3, top + SPAN_HEIGHT / 2 - 2);
    if (path) paintPath(pen, path, top, width, view);
    paintSpans(pen, spans, top, width, view);
  });
}

function addPanAndZoom(canvas, view, whole) {
  const timeAt = (x) => view.from + (x / canvas.clientWidth) * (view.to - view.from);

  function show(from, length) {
    view.from = clamp(from, 0, whole - length);
    view.to = view.from + length;
    canvas.repaint();
  }

  function zoom(factor, x = canvas.clientWidth / 2) {
    const length = clamp((view.to - view.from) / factor, NARROWEST_VIEW_NS, whole);
    show(timeAt(x) - (x / canvas.clientWidth) * length, length);
  }

  const pan = (pixels) => show(timeAt(pixels), view.to - view.from);
  const keys = { w: () => zoom(1.5), s: () => zoom(1 / 1.5), a: () => pan(-80), d: () => pan(80) };
  let draggedTo = 0;
  canvas.tabIndex = 0;
  canvas.onkeydown = (event) => keys[event.key]?.();
  canvas.ondblclick = (event) => zoom(3, event.offsetX);
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    draggedTo = event.clientX;
  };
  canvas.onpointermove = (event) => {
    if (canvas.hasPointerCapture(event.pointerId)) pan(draggedTo - event.clientX);
    draggedTo = event.clientX;
  };
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls the page
    event.preventDefault();
    zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 100), event.offsetX);
  };
  return { zoom, timeAt };
}

function timelineView(timeline) {
  const { lines, tooDeep } = layOut(timeline);
  const whole = Math.max(timeline.duration, NARROWEST_VIEW_NS);
  const view = { from: 0, to: whole, wanted: "" };
  const height = AXIS_HEIGHT + lines.length * SPAN_HEIGHT;
  const canvas = drawing("Timeline", height, (pen, width) => paintTimeline(pen, width, lines, view));
  const { zoom, timeAt } = addPanAndZoom(canvas, view, whole);
  explainOnHover(canvas, (x, y) => {
    const spans = lines[Math.floor((y - AXIS_HEIGHT) / SPAN_HEIGHT)]?.spans ?? [];
    const [early, late] = [timeAt(x - 1), timeAt(x + 1)];
    const span = spans.find(({ start, end }) => start <= late && end >= early);
    return span && `${span.name}\n${duration(span.end - span.start)}`;
  });

  const search = element("input", { type: "search", placeholder: "Highlight", ariaLabel: "Highlight" });
  search.oninput = () => {
    view.wanted = search.value.toLowerCase();
    canvas.repaint();
  };
  const zooms = [["Zoom in", 2], ["Zoom out", 0.5], ["Fit", 0]].map(([label, factor]) =>
    element("button", { onclick: () => zoom(factor) }, label));
  const leftOut = timeline.left_out + tooDeep;
  return [
    element("div", { className: "controls" }, ...zooms, search),
    element("div", { className: "scroll" }, canvas),
    note("The red bar is the critical path. Drag to pan. Ctrl and the wheel, a double click, or W and S zoom." +
      (leftOut ? ` ${plural(leftOut, "short or deep span")} did not fit; sidetrace view shows them all.` : "")),
  ];
}
