// Step times, the heat map and the breakdown. A trace has a step, or null, for each column.

const CHART = { height: 170, left: 72, bottom: 20 };
const stepTime = ([, time]) => time;
const MEASURES = [
  { title: "Outside collectives", of: ([, time, , communication]) => time - communication },
  { title: "Step time", of: stepTime },
  { title: "Data wait", of: ([, , dataWait]) => dataWait },
];

const columnWidth = (width, columns) => (width - CHART.left) / columns.length;
const columnAt = (x, canvas, columns) => Math.floor((x - CHART.left) / columnWidth(canvas.clientWidth, columns));

function paintStepAxis(pen, width, y, columns) {
  const each = columnWidth(width, columns);
  const stride = Math.ceil((pen.measureText(columns.at(-1)).width + 14) / each);
  pen.fillStyle = colour("faint");
  pen.textAlign = "right";
  pen.fillText("step", CHART.left - 12, y);
  pen.textAlign = "center";
  for (let at = 0; at < columns.length; at += stride) {
    pen.fillText(columns[at], CHART.left + (at + 0.5) * each, y);
  }
}

function stepChart({ traces, columns, median_step }) {
  const slowest = columns.map((_, at) =>
    traces.map((trace) => trace.steps[at] ?? [columns[at], 0]).reduce((a, b) => (stepTime(b) > stepTime(a) ? b : a)));
  const longest = largest(slowest.map(stepTime));
  const floor = CHART.height - CHART.bottom;
  const yOf = (time) => floor - (time / Math.max(longest, 1)) * (floor - 10);
  const canvas = drawing("Step times", CHART.height, (pen, width) => {
    const each = columnWidth(width, columns);
    const bar = clamp(each * 0.75, 1, 70);
    const [line, faint, accent, alarm] = ["line", "faint", "accent", "alarm"].map(colour);
    pen.textAlign = "right";
    for (const [time, label] of ticks(0, longest, 5)) {
      pen.fillStyle = line;
      pen.fillRect(CHART.left, yOf(time), width, 1);
      pen.fillStyle = faint;
      pen.fillText(label, CHART.left - 8, yOf(time));
    }
    slowest.map(stepTime).forEach((time, at) => {
      pen.fillStyle = time === longest && time > 1.1 * median_step ? alarm : accent;
      pen.fillRect(CHART.left + (at + 0.5) * each - bar / 2, yOf(time), bar, floor - yOf(time));
    });
    pen.fillStyle = colour("ink");
    for (let x = CHART.left; x < width; x += 8) pen.fillRect(x, yOf(median_step), 4, 1);
    paintStepAxis(pen, width, floor + 12, columns);
  });
  explainOnHover(canvas, (x) => {
    const step = slowest[columnAt(x, canvas, columns)];
    return step && `step ${step[0]}\n${duration(stepTime(step))}`;
  });
  return canvas;
}

// The scale spans at least half the median step, so that noise in a healthy job stays pale.
function heatMap({ traces, columns, median_step }, measure) {
  const values = traces.flatMap((trace) => trace.steps.filter(Boolean).map(measure.of));
  const low = values.reduce((least, value) => Math.min(least, value), Infinity);
  const high = Math.max(largest(values), low + median_step / 2, low + 1);
  const shade = (share) => `hsl(${45 - 38 * share} 85% ${92 - 48 * share}%)`;
  const rowHeight = clamp(Math.floor(112 / traces.length), traces.length > 128 ? 1 : 3, 28);
  const floor = rowHeight * traces.length;
  const canvas = drawing(`${measure.title} by rank and step`, floor + CHART.bottom, (pen, width) => {
    const each = columnWidth(width, columns);
    const faint = colour("faint");
    pen.textAlign = "right";
    traces.forEach(({ label, steps }, row) => {
      const top = row * rowHeight;
      pen.fillStyle = faint;
      if (row % Math.ceil(14 / rowHeight) === 0) {
        pen.fillText(label.length > 9 ? `#${row + 1}` : label, CHART.left - 8, top + Math.max(rowHeight / 2, 5));
      }
      steps.forEach((step, at) => {
        if (!step) return;
        pen.fillStyle = shade((measure.of(step) - low) / (high - low));
        pen.fillRect(CHART.left + at * each, top, each > 6 ? each - 1 : each + 0.5, rowHeight - (rowHeight > 6));
      });
    });
    paintStepAxis(pen, width, floor + 12, columns);
  });
  explainOnHover(canvas, (x, y) => {
    const trace = traces[Math.floor(y / rowHeight)];
    const step = trace?.steps[columnAt(x, canvas, columns)];
    return step && `${trace.label}, step ${step[0]}\n${duration(measure.of(step))}`;
  });
  const scale = legend([0, 0.5, 1].map((share) => [duration(low + share * (high - low)), shade(share)]));
  return [element("div", { className: "scroll" }, canvas), scale];
}

// A part has a name, a colour and a trace's time in it.
function stackedBars(traces, parts) {
  const bars = traces.map((trace) => {
    const times = parts.map(([, , timeOf]) => Math.max(timeOf(trace), 0));
    const pieces = parts.map(([name, background], at) => {
      const share = times[at] / (sum(times) || 1);
      const piece = element("div", {}, share >= 0.06 ? percent(share) : "");
      Object.assign(piece.style, { background, flexGrow: share });
      explainOnHover(piece, () => `${name}\n${duration(times[at])}, ${percent(share)}`);
      return piece;
    });
    const label = element("span", { title: trace.label, hidden: traces.length === 1 }, trace.label);
    return element("div", { className: "bar" }, label, element("div", {}, ...pieces));
  });
  const totals = parts.map(([, , timeOf]) => sum(traces.map((trace) => Math.max(timeOf(trace), 0))));
  const entries = parts.map(([name, background], at) => [`${name} ${percent(totals[at] / (sum(totals) || 1))}`, background]);
  return [element("div", { className: "scroll" }, ...bars), legend(entries)];
}
