const minute = 60e3, hour = 60 * minute, day = 24 * hour;

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// roundUp returns an even, round number that is no less than value.
function roundUp(value) {
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(value / 5, 1)));
  return Math.max(step, Math.ceil(value / step) * step);
}

// drawPlot shows each sample as holding until the next, and returns the span in milliseconds. A young farm fills the width.
function drawPlot(svg, samples, now) {
  const age = now - Date.parse(samples[0].time);
  const span = [minute, 5 * minute, 20 * minute, hour, 6 * hour].find(s => s >= age) ?? day;
  const left = 40, right = svg.clientWidth - 2, bottom = 220;
  const x = time => left + (right - left) * Math.min(Math.max(1 - (now - time) / span, 0), 1);
  const parts = [];

  function panel(top, base, ticks, filled, series) {
    const most = roundUp(Math.max(...samples.flatMap(s => Object.values(series).map(field => s[field]))));
    const y = value => base - (base - top) * value / most;
    for (const value of ticks.map(share => share * most)) {
      parts.push(shape("line", {x1: left, x2: right, y1: y(value), y2: y(value)}), shape("text", {x: left - 6, y: y(value) + 4, "text-anchor": "end"}, value));
    }
    for (const [name, field] of Object.entries(series)) {
      const steps = samples.map(s => `H${x(Date.parse(s.time))}V${y(s[field])}`).join("") + `H${right}`, start = x(now - age);
      if (name === filled) parts.push(shape("path", {class: `${name} area`, d: `M${start} ${base}${steps}V${base}Z`}));
      parts.push(shape("path", {class: name, d: `M${start} ${y(samples[0][field])}${steps}`}));
    }
  }
  panel(8, 146, [0, .5, 1], "used", {capacity: "capacity", threshold: "threshold", used: "used"});
  panel(168, bottom, [0, 1], "count", {count: "nodes"});

  const marks = right < 500 ? 2 : 4;
  for (let i = 0; i <= marks; i++) {
    const time = now - span + span * i / marks;
    const label = i === marks ? "now" : new Date(time).toLocaleTimeString([], {timeStyle: span < 20 * minute ? "medium" : "short"});
    parts.push(shape("text", {x: x(time), y: bottom + 16, "text-anchor": i === 0 ? "start" : i === marks ? "end" : "middle"}, label));
  }
  svg.replaceChildren(...parts);
  return span;
}

