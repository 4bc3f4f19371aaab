// The page of a history: its changes, a plot of the whole run, and the ranks.

const run = JSON.parse(document.getElementById("data").textContent);
const [END, FIRST_STEP, LAST_STEP, STARTS, FIRST_MEASURE] = [0, 1, 2, 3, 4];
const MEASURES = [
  ["Step time", "step_seconds"],
  ["Data wait", "data_seconds"],
  ["Garbage collection", "gc_seconds"],
  ["CPU wait", "cpu_wait_seconds"],
  ["Collectives", "collective_seconds"],
  ["CPU time", "cpu_seconds"],
  ["Longest step", "longest_seconds"],
  ["Memory", "resident_bytes"],
].map(([name, key], at) => ({ name, key, at: FIRST_MEASURE + at, isTime: key.endsWith("seconds") }));
const [HEIGHT, LEFT, TOP, BOTTOM, RIGHT, MAX_LEGEND] = [320, 64, 18, 22, 8, 16];

const began = run.ranks.reduce((least, rank) => Math.min(least, rank.start_time), Infinity);
const ended = Math.max(largest(run.ranks.map((rank) => rank.end_time)), began + 1e-3);
const utc = (time) => new Date(time * 1000).toISOString().slice(0, 19).replace("T", " ");
const megabytes = (bytes) => `${count(Math.round(bytes / 1e6))} MB`;
const amount = (measure, value) => (measure.isTime ? duration(value) : megabytes(value));
const rankColour = (at) => `hsl(${(215 + at * 137.5) % 360} 60% 52%)`;
const fill = (id, ...children) => document.getElementById(id).append(...children);

function captureLink(label, path) {
  if (!path) return [];
  const href = `file:///${path.split("/").filter(Boolean).map(encodeURIComponent).join("/")}`;
  return [element("p", {}, `${label}: `, element("a", { href }, path))];
}

function changeItem(change) {
  const before = captureLink("Before", change.before.capture);
  const after = captureLink("After", change.after.capture);
  return element("li", {}, change.message, note(change.advice), ...before, ...after);
}

function strokeLine(pen, style, dashes, ...ends) {
  pen.strokeStyle = style;
  pen.setLineDash(dashes);
  pen.beginPath();
  pen.moveTo(ends[0], ends[1]);
  pen.lineTo(ends[2], ends[3]);
  pen.stroke();
  pen.setLineDash([]);
}

function paintAxes(pen, width, measure, top, x, y) {
  pen.fillStyle = colour("faint");
  pen.textAlign = "right";
  for (const [value, label] of ticks(0, top, 6)) {
    strokeLine(pen, colour("line"), [], LEFT, y(value), width - RIGHT, y(value));
    pen.fillText(measure.isTime ? label : megabytes(value), LEFT - 6, y(value));
  }
  const gaps = Math.max(1, Math.floor(width / 220));
  for (let at = 0; at <= gaps; at++) {
    const time = began + ((ended - began) * at) / gaps;
    pen.textAlign = at === 0 ? "left" : at === gaps ? "right" : "center";
    pen.fillText(utc(time), x(time), HEIGHT - BOTTOM / 2);
  }
}

function paintRanks(pen, measure, x, y) {
  run.points.forEach((points, rank) => {
    pen.strokeStyle = pen.fillStyle = rankColour(rank);
    pen.beginPath();
    for (const point of points) {
      const place = [x(point[END]), y(point[measure.at])];
      if (point[STARTS]) pen.fillRect(place[0] - 2, place[1] - 2, 4, 4);
      pen[point[STARTS] ? "moveTo" : "lineTo"](...place);
    }
    pen.stroke();
  });
}

function describePoint(measure, time, value) {
  const nearest = (items, distance) =>
    items.reduce((best, item) => (distance(item) < distance(best) ? item : best));
  const candidates = run.points.map((points, at) => [
    run.ranks[at],
    nearest(points, (point) => Math.abs(point[END] - time)),
  ]);
  const [rank, point] = nearest(candidates, (each) => Math.abs(each[1][measure.at] - value));
  return [
    `Rank ${rank.rank}, steps ${point[FIRST_STEP]} to ${point[LAST_STEP]}`,
    `${utc(point[END])} UTC`,
    ...MEASURES.map((each) => `${each.name}: ${amount(each, point[each.at])}`),
  ].join("\n");
}

function plot(measure) {
  // A first step that compiles would otherwise flatten the rest.
  const values = run.points.flat().map((point) => point[measure.at]).sort((a, b) => a - b);
  const usual = values[Math.floor(0.98 * (values.length - 1))];
  const top = 1.1 * Math.max(Math.min(values.at(-1), 3 * usual || Infinity), 1000);
  const tall = HEIGHT - TOP - BOTTOM;
  const y = (value) => TOP + tall * (1 - Math.min(value / top, 1));
  const canvas = drawing(`${measure.name} of each rank over the run`, HEIGHT, (pen, width) => {
    const x = (time) => LEFT + ((width - LEFT - RIGHT) * (time - began)) / (ended - began);
    paintAxes(pen, width, measure, top, x, y);
    paintRanks(pen, measure, x, y);
    pen.fillStyle = colour("alarm");
    pen.textAlign = "center";
    run.changes.forEach((change, at) => {
      strokeLine(pen, colour("alarm"), [4, 3], x(change.time), TOP, x(change.time), TOP + tall);
      pen.fillText(at + 1, x(change.time), TOP / 2);
    });
  });
  explainOnHover(canvas, (across, down) => {
    const time = began + ((ended - began) * (across - LEFT)) / (canvas.clientWidth - LEFT - RIGHT);
    return describePoint(measure, time, top * (1 - (down - TOP) / tall));
  });
  return [canvas];
}

function rankTable() {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const head = ["Rank", "Host", "Steps", "Restarts", ...MEASURES.map((measure) => measure.name)];
  const rows = run.ranks.map((rank) => {
    const means = MEASURES.map((each) => amount(each, rank[each.key] * (each.isTime ? 1e9 : 1)));
    return row("td", [rank.rank, rank.host ?? "", count(rank.steps), rank.restarts, ...means]);
  });
  return element("div", { className: "scroll" }, element("table", {}, row("th", head), ...rows));
}

fill("subject", `${run.history}: ${plural(run.ranks.length, "rank")}, ${utc(began)} to ${utc(ended)} UTC`);
fill(
  "findings",
  run.changes.length
    ? element("ol", {}, ...run.changes.map(changeItem))
    : note("No lasting change of the step time was found."),
  ...run.warnings.map((warning) => element("p", { className: "bad" }, warning)),
);
fill(
  "run",
  ...chooser(MEASURES, (measure) => measure.name, plot),
  legend(run.ranks.slice(0, MAX_LEGEND).map((rank, at) => [`rank ${rank.rank}`, rankColour(at)])),
  note("Times are UTC. A dashed line marks a change, and a square the start of a process."),
);
fill("ranks", rankTable());
