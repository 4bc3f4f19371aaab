// Fills each section of the page from the data that tools/render/page_data.c writes.

const report = JSON.parse(document.getElementById("data").textContent);
const { traces } = report;
const hasSteps = report.columns.length > 0;
const isJob = report.trace_count > 1;
const gpuTraces = traces.filter((trace) => trace.gpu);
const gpuTime = (...parts) => sum(gpuTraces.flatMap(({ gpu }) => parts.map((part) => gpu[part])));

const PHASE_COLOURS = {
  data: "#cf4a30", forward: "#3b6fd4", backward: "#27499a", optimizer: "#23855a",
  collective: "#b8740f", compile: "#8459c4", xla: "#14808c", python: "#b5367f", other: "#737e8c",
  checkpoint: "#8a6d3b", evaluation: "#5a8f29", callbacks: "#c2567a",
};
const STEP_PARTS = Object.entries(PHASE_COLOURS)
  .map(([phase, colour]) => [phase, colour, (trace) => trace.phases[phase]])
  .filter(([, , timeOf]) => traces.some(timeOf));
const GPU_PARTS = [
  ["Compute", "#3b6fd4", ({ gpu }) => gpu.compute],
  ["Communication without compute", "#b8740f", ({ gpu }) => gpu.communication],
  ["Memory", "#8459c4", ({ gpu }) => gpu.memory],
  ["Idle", "#737e8c", ({ gpu }) => gpu.idle],
];

function captureState() {
  if (report.unreadable) return [`${count(report.unreadable)} unreadable`, "bad"];
  if (report.incomplete) return [isJob ? `${count(report.incomplete)} incomplete` : outcomeOf(traces[0]), "bad"];
  return traces.every((trace) => trace.capture) && ["complete", "good"];
}

function figures() {
  const figure = (title, value, className = "") =>
    element("div", {}, element("dt", {}, title), element("dd", { className }, value));
  const gpuTotal = gpuTime("compute", "communication", "memory", "idle");
  return [
    hasSteps && figure("Median step", duration(report.median_step)),
    report.median_host_step !== report.median_step && figure("On the host", duration(report.median_host_step)),
    hasSteps && figure("Slowest step", duration(report.longest_step)),
    hasSteps ? figure("Steps", count(report.step_count))
      : figure("Length", duration(largest(traces.map((trace) => trace.measured)))),
    isJob && figure(report.noun === "rank" ? "Ranks" : "Traces", count(report.trace_count)),
    gpuTotal > 0 && figure("GPU busy", percent(1 - gpuTime("idle") / gpuTotal)),
    captureState() && figure("Capture", ...captureState()),
  ];
}

function findings() {
  if (report.findings.length === 0) return [element("p", {}, "Nothing stands out.")];
  return [element("ol", {}, ...report.findings.map((text) => element("li", {}, text)))];
}

function steps() {
  const grouped = [
    report.steps_per_column > 1 && plural(report.steps_per_column, "step"),
    isJob && `the ${report.noun}s`,
  ].filter(Boolean);
  const bars = grouped.length ? ` A bar is the slowest of ${grouped.join(" and of ")}.` : "";
  return hasSteps ? [stepChart(report), note(`The dashed line is the median.${bars}`)] : [];
}

function heat() {
  if (!hasSteps || !isJob) return [];
  const [outside, whole, dataWait] = MEASURES;
  const measures = [
    traces.some((trace) => trace.communication) && outside,
    whole,
    traces.some((trace) => trace.data_wait) && dataWait,
  ];
  return chooser(measures.filter(Boolean), ({ title }) => title, (measure) => heatMap(report, measure));
}

function breakdown() {
  const communication = gpuTime("communication", "overlap");
  const gpuBars = () => [
    ...stackedBars(gpuTraces, GPU_PARTS),
    communication > 0 ? note(`Compute overlaps ${percent(gpuTime("overlap") / communication)} of the communication.`) : "",
  ];
  const views = [
    gpuTraces.length > 0 && ["GPU", gpuBars],
    [hasSteps ? "Steps" : "Whole trace", () => [
      ...stackedBars(traces, STEP_PARTS),
      note(`Shares are of the training thread's time in ${hasSteps ? "the whole steps" : "the trace"}.`),
    ]],
  ].filter(Boolean);
  return views.length === 1 ? views[0][1]() : chooser(views, ([title]) => title, ([, build]) => build());
}

function memory() {
  const { devices, label } = report.memory;
  if (devices.length === 0) return [];
  return [
    ...(devices.length === 1 ? memoryView(devices[0]) : chooser(devices, ({ name }) => name, memoryView)),
    isJob && note(`This is ${label}, which has the highest peak.`),
  ];
}

function flame() {
  const { threads, label, sampled } = report.stacks;
  if (threads.length === 0) return [];
  const name = ({ worker, frames: [[, , thread]] }) => (worker === undefined ? thread : `worker ${worker}, ${thread}`);
  return [
    ...(threads.length === 1 ? flameView(threads[0]) : chooser(threads, name, flameView)),
    note(`${sampled ? "Samples" : "Calls"}${isJob ? ` of ${label}` : ""} over the whole trace, waiting included. ` +
      "Callers are above what they call, and your code is orange. Click a frame to zoom in, and one above it to zoom out."),
  ];
}

function timeline() {
  if (report.timelines.length === 0) return [note("A timeline needs a file, not a pipe.")];
  const caption = ({ title, step, label, duration: time, host = time }) =>
    `${title}: ${[step !== undefined && `step ${step}`, isJob && label, duration(time),
      host !== time && `${duration(host)} on the host`].filter(Boolean).join(", ")}`;
  return chooser(report.timelines, caption, timelineView);
}

function totals(list, isOnGpu) {
  if (list.count === 0) return [];
  const columns = [
    { title: "Name", value: (row) => row.name, isWide: true },
    ...(list.rows.some((row) => row.module) ? [{ title: "HLO module", value: (row) => row.module ?? "" }] : []),
    { title: isOnGpu ? "Time" : "Self", value: (row) => row.self, show: duration },
    { title: "Share", value: (row) => row.self / (list.self || 1), show: percent },
    isOnGpu ? { title: "Kind", value: (row) => row.kind } : { title: "Total", value: (row) => row.total, show: duration },
    { title: "Calls", value: (row) => row.calls, show: count },
    { title: "Mean", value: (row) => row.total / row.calls, show: duration },
  ];
  return [
    ...sortableTable(columns, list.rows, columns.length - 5, true),
    note(`A share is of all ${isOnGpu ? "kernels' and copies' time" : "operators' and spans' own time"}, ${duration(list.self)}.` +
      (isJob ? ` Times are summed over all ${report.noun}s.` : "")),
    list.rows.length < list.count && note(`These are the largest ${count(list.rows.length)} of ${count(list.count)}.`),
  ];
}

function job() {
  const devices = report.devices.map(({ name, memory }) => name + (memory > 0 ? `, ${(memory / 2 ** 30).toFixed(0)} GiB` : ""));
  const { command, versions = {}, cpus, cpu_model } = report.job ?? {};
  const facts = [
    ["Command", command],
    ["Versions", Object.entries(versions).map((version) => version.join(" ")).join(", ")],
    ["CPUs", cpus > 0 && `${cpus} × ${cpu_model || "CPU"}`],
    ["GPUs", [...new Set(devices)].map((kind) => `${devices.filter((each) => each === kind).length} × ${kind}`).join("; ")],
  ].filter(([, value]) => value);
  const entries = facts.flatMap(([title, value]) => [element("dt", {}, title), element("dd", {}, value)]);
  return facts.length > 0 ? [element("dl", {}, ...entries)] : [];
}

function outcomeOf({ capture, warning }) {
  if (warning && (capture?.outcome ?? "complete") === "complete") return "damaged";
  return capture ? capture.outcome + (capture.reason && ` (${capture.reason})`) : "not recorded";
}

function outcome() {
  const known = (number) => (number >= 0 ? number : null);
  const remarks = ({ capture, warning }) => [
    warning,
    capture?.message,
    capture?.sources.map(({ name, status }) => `${name}: ${status}`).join(", "),
  ].filter(Boolean).join(" · ");
  const columns = [
    { title: "#", value: (trace) => trace.position, show: count },
    report.noun === "rank" && { title: "Rank", value: (trace) => trace.label },
    { title: "File", value: (trace) => trace.file },
    { title: "Outcome", value: outcomeOf },
    { title: "Events", value: ({ capture }) => known(capture?.events), show: count },
    { title: "Dropped", value: ({ capture }) => known(capture?.dropped), show: count },
    { title: "Remarks and sources", value: remarks, isWide: true },
  ];
  return [
    ...sortableTable(columns.filter(Boolean), traces.map((trace, at) => ({ ...trace, position: at + 1 })), 0, false),
    report.unreadable > 0 && note(`${plural(report.unreadable, "file")} could not be read.`),
    traces.length < report.trace_count &&
      note(`The charts and this table show ${count(traces.length)} of ${plural(report.trace_count, report.noun)}.`),
  ];
}

const subject = traces[0].file + (isJob ? ` and ${count(report.trace_count - 1)} more` : "");
document.title = `${subject} · sidetrace`;
const sections = {
  subject: () => [`${subject} · sidetrace ${report.version}`],
  figures, findings, steps, heat, breakdown, memory, flame, timeline, job, outcome,
  operators: () => totals(report.operators, false),
  kernels: () => totals(report.kernels, true),
};
for (const [id, build] of Object.entries(sections)) {
  const content = build().filter(Boolean);
  const section = document.getElementById(id);
  section.append(...content);
  section.hidden = content.length === 0;
}
