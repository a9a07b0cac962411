// Draws a chart into each figure of the page, with dygraphs. Names from the job reach the page only as textContent.
"use strict";

const data = JSON.parse(document.getElementById("chart-data").textContent);
const COLORS = ["#2a62b8", "#7347b8", "#0f8f8f", "#d1549a", "#6b8e23", "#8c564b", "#00a5e0", "#222b45"];
const OUTLIERS_SHOWN = 4;
const style = getComputedStyle(document.documentElement);
const graphs = [];

const rounded = (value) => Number(value.toPrecision(3));
const duration = (ms) => (ms < 1000 ? `${rounded(ms)} ms` : `${rounded(ms / 1000)} s`);
const memory = (mib) => (mib < 1024 ? `${rounded(mib)} MiB` : `${rounded(mib / 1024)} GiB`);
const FORMATS = { step: duration, busy: duration, memory, gpu: (use) => `${Math.round(use)}%`, gpu_memory: memory };

function elapsed(seconds) {
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  const end = two(Math.floor(seconds % 60));
  if (days > 0) return `${days}d ${two(hours)}:${two(minutes)}`;
  return hours > 0 ? `${hours}:${two(minutes)}:${end}` : `${minutes}:${end}`;
}

function timeTicks(from, to, pixels) {
  const least = (to - from) / (pixels / 90);
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
  const step = steps.find((one) => one >= least) ?? Math.ceil(least / 86400) * 86400;
  const ticks = [];
  for (let v = Math.ceil(from / step) * step; v <= to; v += step) ticks.push({ v, label: elapsed(v) });
  return ticks;
}

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const known = (values) => values.filter((value) => value !== null).sort((a, b) => a - b);
const nameOf = (line) => line.name ?? (line.rank === undefined ? line.host : `rank ${line.rank} on ${line.host}`);

// The lowest, the median and the highest of many lines, and those that lie furthest above the median.
function overview(lines) {
  const columns = data.times.map((_, at) => known(lines.map((line) => line.values[at])));
  const quantile = (name, share, color, strokePattern) => {
    const values = columns.map((column) => column[Math.floor(share * (column.length - 1))] ?? null);
    return { name, color, strokePattern, values };
  };
  const median = quantile(`median of ${lines.length}`, 0.5, "#5b6575");
  const excess = (line) =>
    line.values.reduce((sum, value, at) => sum + Math.max((value ?? 0) - 1.2 * median.values[at], 0), 0);
  const outliers = lines.map((line) => [excess(line), line]).filter(([sum]) => sum > 0).sort((a, b) => b[0] - a[0]);
  return [
    [median, quantile("lowest", 0, "#aab2c0", [3, 3]), quantile("highest", 1, "#aab2c0", [3, 3])],
    outliers.slice(0, OUTLIERS_SHOWN).map(([, line]) => line),
  ];
}

// A choice such as "0-3, 17, node5".
function chosen(lines, choice) {
  const terms = choice.split(/[\s,]+/).filter(Boolean);
  const matches = (line, term) => {
    const range = line.rank !== undefined && term.match(/^(\d+)(?:-(\d+))?$/);
    return range ? line.rank >= +range[1] && line.rank <= +(range[2] ?? range[1]) : line.host === term;
  };
  return lines.filter((line) => terms.some((term) => matches(line, term))).slice(0, 64);
}

// dygraphs joins points across null, and leaves a gap at NaN.
function rowsOf(lines) {
  const rows = data.times.map((time, at) => [time, ...lines.map((line) => line.values[at])]);
  const restarts = data.marks.restart.length < rows.length / 4 ? data.marks.restart : [];
  return [...rows, ...restarts.map(([, end]) => [end, ...lines.map(() => NaN)])].sort((a, b) => a[0] - b[0]);
}

// The room around the lines is for the marks.
function rangeOf(lines, isLogarithmic) {
  const values = known(lines.flatMap((line) => line.values)).filter((value) => value > 0);
  const [lowest, highest] = [values[0] ?? 1, values.at(-1) ?? 1];
  return isLogarithmic ? [lowest / 2, highest * 2] : [0, highest * 1.3];
}

function drawMarks(canvas, area, graph) {
  const [from, to] = graph.xAxisRange();
  for (const [kind, spans] of Object.entries(data.marks)) {
    canvas.fillStyle = style.getPropertyValue(`--${kind}`);
    canvas.font = "11px sans-serif";
    const lane = { stall: area.y, restart: area.y + 12, checkpoint: area.y + area.h - 8 }[kind];
    const shown = spans.filter(([begin, end]) => end >= from && begin <= to);
    for (const [begin, end] of shown) {
      const left = graph.toDomXCoord(begin);
      const width = graph.toDomXCoord(end) - left;
      // Many marks of full height would hide the lines.
      if (kind === "checkpoint" || shown.length > 20) {
        canvas.fillRect(left - 0.75, lane, Math.max(width, 1.5), 8);
        continue;
      }
      canvas.fillRect(left - 0.75, area.y, 1.5, area.h);
      if (shown.length <= 5) canvas.fillText(kind, left + 4, lane + 11);
      canvas.globalAlpha = 0.18;
      canvas.fillRect(left, area.y, width, area.h);
      canvas.globalAlpha = 1;
    }
  }
}

function drawLegend(legend, lines) {
  legend.replaceChildren();
  return lines.map((line) => {
    const entry = element(legend, "span");
    element(entry, "span", { className: "swatch line" }).style.background = line.color;
    entry.append(nameOf(line));
    return element(entry, "b");
  });
}

function drawKeyOfMarks(parent) {
  for (const kind of Object.keys(data.marks).filter((one) => data.marks[one].length > 0)) {
    const entry = element(parent, "span");
    element(entry, "span", { className: `swatch ${kind}` });
    entry.append(kind);
  }
}

function zoomAll(from, to) {
  for (const graph of graphs) graph.updateOptions({ dateWindow: [from, to] });
}

function drawChart(figure) {
  const all = data.lines[figure.dataset.chart];
  const format = FORMATS[figure.dataset.chart];
  if (all.length === 0) return element(figure, "p", { textContent: "There is no sample of this." });
  const plot = element(figure, "div", { className: "plot" });
  const legend = element(figure, "div", { className: "legend" });
  const controls = element(figure, "div", { className: "controls" });
  drawKeyOfMarks(controls);
  const [summary, outliers] = all.length > COLORS.length ? overview(all) : [[], all];

  const figures = known([...summary, ...outliers].flatMap((line) => line.values));
  // A first or a stalled step would press all the others, and a straggler's, flat against the axis.
  const isSpiky = format === duration && figures.at(-1) > 8 * figures[Math.floor(figures.length * 0.8)];
  const logarithmic = element(element(controls, "label"), "input", { type: "checkbox", checked: isSpiky });
  logarithmic.after(" logarithmic");
  const choice = element(element(controls, "label"), "input", { type: "text" });
  choice.before("show ");
  choice.placeholder = all[0].rank === undefined ? "hosts" : "ranks or hosts: 0-3, 17";
  element(controls, "span", { textContent: "Drag to zoom, double-click to go back." });

  let graph = null;
  const draw = () => {
    const picked = chosen(all, choice.value);
    const own = (picked.length > 0 ? picked : outliers).map((line, at) => ({ ...line, color: COLORS[at % COLORS.length] }));
    const lines = [...summary, ...own];
    const values = drawLegend(legend, lines);
    const rows = rowsOf(lines);
    const show = (row) =>
      values.forEach((value, at) => (value.textContent = Number.isFinite(row[at + 1]) ? format(row[at + 1]) : ""));
    const options = {
      file: rows,
      labels: ["time", ...lines.map((_, at) => `line${at}`)],
      series: Object.fromEntries(
        lines.map((line, at) => [`line${at}`, { color: line.color, strokePattern: line.strokePattern ?? null }]),
      ),
      logscale: logarithmic.checked,
      valueRange: rangeOf(lines, logarithmic.checked),
      highlightCallback: (event, time, points, row) => show(rows[row]),
      unhighlightCallback: () => show([]),
    };
    if (graph) return graph.updateOptions(options);
    graph = new Dygraph(plot, rows, {
      ...options,
      axes: { x: { ticker: timeTicks }, y: { axisLabelFormatter: format, axisLabelWidth: 64, labelsKMG2: format === memory } },
      dateWindow: [0, data.length],
      legend: "never",
      strokeWidth: 1.5,
      drawPoints: rows.length < 60,
      pointSize: 2,
      xRangePad: 4,
      connectSeparatedPoints: true,
      gridLineColor: "#dde1e8",
      axisLineColor: "#aab2c0",
      underlayCallback: drawMarks,
      zoomCallback: (from, to) => (graph.isZoomed("x") ? zoomAll(from, to) : zoomAll(0, data.length)),
    });
    graphs.push(graph);
  };
  logarithmic.addEventListener("change", draw);
  choice.addEventListener("input", draw);
  draw();
}

document.querySelectorAll("figure[data-chart]").forEach(drawChart);
for (const log of document.querySelectorAll("pre.log")) log.scrollTop = log.scrollHeight;
