// From a row to a place between `from` and `to`, and the round values to mark on the way.
function scale(rows, axis, from, to) {
  const warp = axis.log ? Math.log10 : (value) => value;
  const values = rows.map((row) => warp(axis.of(row)));
  const span = Math.max(...values) - Math.min(...values);
  const step = axis.log ? 1 : [1, 2, 5, 10, 20].find((size) => span <= 6 * size);
  const low = Math.floor(Math.min(...values) / step) * step;
  const high = Math.max(low + step, Math.ceil(Math.max(...values) / step) * step);
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  const marks = Array.from({ length: (high - low) / step + 1 }, (_, i) => low + i * step);
  return {
    at: (row) => place(warp(axis.of(row))),
    ticks: marks.map((mark) => [place(mark), String(axis.log ? Number(`1e${mark}`) : mark)]),
  };
}

function scatter(rows, across, up) {
  const [left, right, top, bottom] = [48, 500, 12, 290];
  const x = scale(rows, across, left, right);
  const y = scale(rows, up, bottom, top);
  const label = (x, y, text, anchor = "middle", more = {}) =>
    make("text", { x, y, "text-anchor": anchor, ...more }, text);
  const parts = [
    label((left + right) / 2, bottom + 32, across.title),
    label(-(top + bottom) / 2, 12, up.title, "middle", { transform: "rotate(-90)" }),
  ];
  for (const [at, text] of x.ticks)
    parts.push(make("line", { x1: at, x2: at, y1: top, y2: bottom }), label(at, bottom + 15, text));
  for (const [at, text] of y.ticks)
    parts.push(make("line", { x1: left, x2: right, y1: at, y2: at }), label(left - 6, at + 4, text, "end"));

  // A name takes the nearest line at which it covers neither a point nor another name.
  const taken = rows.map((row) => [x.at(row) - 4, y.at(row), 8]);
  const shifts = Array.from({ length: 21 }, (_, i) => Math.ceil(i / 2) * (i % 2 ? 11 : -11));
  for (const row of rows) {
    const [cx, cy, width] = [x.at(row), y.at(row), 6 * row.name.length];
    const free = (line) =>
      line > 4 && line < bottom + 4 &&
      taken.every(([a, b, w]) => Math.abs(b - line) > 10 || a > cx + 8 + width || a + w < cx + 8);
    const line = shifts.map((shift) => cy + shift).find(free) ?? cy;
    taken.push([cx + 8, line, width]);
    parts.push(
      make("line", { x1: cx, y1: cy, x2: cx + 7, y2: line }),
      make("circle", { cx, cy, r: 3.5 }),
      label(cx + 8, line + 4, row.name, "start"),
    );
  }
  const title = `${up.title} against ${across.title}`;
  return make("svg", { viewBox: "0 0 600 328", role: "img", "aria-label": title }, ...parts);
}
