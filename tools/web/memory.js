// Memory over time, stacked by owner. A column has each owner's bytes, and then the rest's.

const OWNER_COLOURS = ["#3b6fd4", "#cf4a30", "#23855a", "#b8740f", "#8459c4", "#14808c", "#b5367f", "#27499a", "#7a8a1e"];
const REST_COLOUR = "#737e8c";

function size(bytes) {
  const power = clamp(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 0, 4);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function memoryChart({ name, peak, owners, columns, duration: length, peak_time, peak_step, step_ends }) {
  const height = 230;
  const floor = height - CHART.bottom;
  const yOf = (bytes) => floor - (bytes / Math.max(peak, 1)) * (floor - 26);
  const colourOf = (at) => (at < owners.length ? OWNER_COLOURS[at] : REST_COLOUR);
  const title = `peak ${size(peak)}${peak_step === null ? "" : ` in step ${peak_step}`}`;
  const canvas = drawing(`Memory on ${name} over time, ${title}`, height, (pen, width) => {
    const each = columnWidth(width, columns);
    const xOf = (time) => CHART.left + (time / Math.max(length, 1)) * (width - CHART.left - 1);
    pen.textAlign = "right";
    for (const [bytes] of ticks(0, peak, 5)) {
      pen.fillStyle = colour("line");
      pen.fillRect(CHART.left, yOf(bytes), width, 1);
      pen.fillStyle = colour("faint");
      pen.fillText(size(bytes), CHART.left - 8, yOf(bytes));
    }
    columns.forEach((column, at) => {
      const [left, right] = [at, at + 1].map((edge) => Math.round(CHART.left + edge * each));
      let below = 0;
      column.forEach((bytes, owner) => {
        pen.fillStyle = colourOf(owner);
        pen.fillRect(left, yOf(below + bytes), right - left, yOf(below) - yOf(below + bytes));
        below += bytes;
      });
    });
    pen.fillStyle = colour("faint");
    pen.textAlign = "center";
    for (const [time, label] of ticks(0, length, 8)) if (xOf(time) < width - 24) pen.fillText(label, xOf(time), floor + 13);
    for (const time of step_ends) if (time >= 0) pen.fillRect(xOf(time), floor, 1, 5);
    const x = xOf(peak_time);
    pen.fillStyle = colour("ink");
    pen.fillRect(x, 4, 1, floor - 4);
    pen.textAlign = x > width / 2 ? "right" : "left";
    pen.fillText(title, x + (x > width / 2 ? -6 : 6), 10);
  });
  explainOnHover(canvas, (x) => {
    const column = columns[columnAt(x, canvas, columns)];
    const parts = column?.map((bytes, at) => bytes > 0 && `${size(bytes)}  ${owners[at]?.name ?? "the rest"}`);
    return column && [size(sum(column)), ...parts.filter(Boolean).reverse()].join("\n");
  });
  return canvas;
}

// A snapshot has one moment, and so a bar in place of the chart.
function memoryView(device) {
  const rest = device.peak - sum(device.owners.map(({ bytes }) => bytes));
  const parts = device.owners.map(({ name, bytes, growth }, at) =>
    [`${name}: ${size(bytes)}${growth > 0 ? `, growing by ${size(growth)} a step` : ""}`, OWNER_COLOURS[at], bytes]);
  if (rest > 0 || device.columns) parts.push([`the rest: ${size(rest)}`, REST_COLOUR, rest]);
  if (device.columns) {
    return [memoryChart(device), legend(parts), note("Sizes are at the peak. Each mark below the chart ends a step.")];
  }
  const pieces = parts.map(([name, background, bytes]) => {
    const piece = element("div", { title: name });
    Object.assign(piece.style, { background, flexGrow: bytes / device.peak });
    return piece;
  });
  return [element("div", { className: "bar" }, element("div", {}, ...pieces)), legend(parts),
    note(`PyTorch held ${size(device.peak)} on ${device.name} at the snapshot.`)];
}
