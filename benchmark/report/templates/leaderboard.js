"use strict";
const { tables, metrics } = JSON.parse(document.getElementById("data").textContent);
const form = document.querySelector("form");

// Children are appended as text, so that no name is ever read as markup.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "line", "circle", "text"].includes(tag);
  const element = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function start() {
  const rows = tables.flatMap((table) => table.rows);
  const choices = {
    setting: tables.map((table) => table.setting),
    dataset: tables.map((table) => table.dataset),
    track: rows.map((row) => row.track),
    backbone: rows.map((row) => row.backbone),
    metric: tables.flatMap((table) => table.metrics),
  };
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const [name, values] of Object.entries(choices)) {
    const text = (value) => (name === "metric" ? metrics[value] : value);
    const options = [...new Set(values)].map((value) => make("option", { value }, text(value)));
    const all = make("option", { value: "" }, name === "metric" ? "headline" : "all");
    const select = make("select", { name }, all, ...options);
    select.value = values.includes(asked.get(name)) ? asked.get(name) : "";
    form.append(make("label", {}, `${name} `, select));
  }
  form.onchange = () => {
    history.replaceState(null, "", `#${new URLSearchParams(new FormData(form))}`);
    draw();
  };
  draw();
}

function draw() {
  const chosen = Object.fromEntries(new FormData(form));
  const passes = (item, ...names) => names.every((n) => !chosen[n] || item[n] === chosen[n]);
  const sections = tables.flatMap((table) => {
    const metric = chosen.metric || table.metrics[0];
    const rows = table.rows.filter((row) => passes(row, "track", "backbone"));
    const shown = passes(table, "setting", "dataset") && table.metrics.includes(metric);
    return shown && rows.length ? [section(table, rows, metric)] : [];
  });
  document.querySelector("main").replaceChildren(...sections);
  if (!sections.length) document.querySelector("main").append(make("p", {}, "Nothing matches."));
}

// A column has a heading, a value to sort by and, if it is no plain text, a cell.
function columns(table, rows, metric, command) {
  const quote = (word) => (/^[\w:.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  function figures(heading, of, flags = "") {
    const value = (row) => of(row)?.[0];
    const best = Math.max(...rows.filter((row) => row.rank).map(value)).toFixed(1);
    function cell(row) {
      if (!of(row)) return "–";
      const [mean, interval] = of(row).map((number) => number.toFixed(1));
      if (table.published) return mean;
      const onclick = () => (command.textContent = row.command + flags);
      const shown = make("span", { class: row.rank && mean === best ? "best" : "" }, mean);
      return make("button", { onclick }, shown, interval ? make("small", {}, ` ±${interval}`) : "");
    }
    return { heading, value, cell };
  }
  const text = (heading, name) => ({ heading, value: (row) => row[name], text: true });
  const scores = [
    ...table.metrics.map((name) => figures(metrics[name], (row) => row.means[name])),
    ...table.pairs.map(([heading, source, target], i) =>
      figures(heading, (row) => row.cells[metric]?.[i], ` --pairs ${quote(`${source}:${target}`)}`),
    ),
  ];
  if (table.published) {
    const link = (row) => make("a", { href: `#source-${row.source}` }, `[${row.source}]`);
    const source = { ...text("Source", "source"), cell: link };
    return [text("Method", "name"), text("Track", "track"), text("Backbone", "backbone"), source, ...scores];
  }
  const seconds = { heading: "s/run", value: (row) => row.seconds, cell: (row) => row.seconds.toFixed(1) };
  return [text("#", "rank"), text("Method", "name"), ...scores, text("Seeds", "seeds"), seconds];
}

function section(table, rows, metric) {
  const command = make("pre", {});
  const body = make("tbody", {});
  const shown = columns(table, rows, metric, command);
  const side = (column) => ({ class: column.text ? "text" : "" });
  function fill() {
    const cell = (column, row) => (column.cell ?? column.value)(row) ?? "–";
    const line = (row) => make("tr", {}, ...shown.map((c) => make("td", side(c), cell(c, row))));
    body.replaceChildren(...rows.map(line));
  }
  function sort(column, heading) {
    const before = heading.getAttribute("aria-sort");
    const rising = before ? before === "descending" : column.text;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
    rows.sort((first, second) => {
      const [a, b] = [first, second].map(column.value);
      if (a == null || b == null) return (a == null) - (b == null); // Gaps stay at the end.
      return (rising ? 1 : -1) * (typeof a === "string" ? a.localeCompare(b) : a - b);
    });
    fill();
  }
  const headings = shown.map((column) => {
    const button = make("button", { onclick: () => sort(column, heading) }, column.heading);
    const heading = make("th", side(column), button);
    return heading;
  });
  fill();
  const grid = make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body);
  const pairs = table.pairs.length ? [`Pairs show the ${metrics[metric]}.`] : [];
  return make(
    "section",
    { class: table.published ? "published" : "ours" },
    make("h2", {}, table.title),
    make("div", { class: "scroll" }, grid),
    command,
    make("p", { class: "note" }, [...pairs, ...table.notes].join(" ")),
    ...(table.published ? [] : plots(table, rows.filter((row) => row.rank), metric)),
  );
}

function plots(table, rows, metric) {
  if (rows.length < 2) return [];
  const axis = (name) => ({ title: metrics[name], of: (row) => row.means[name][0] });
  const time = { title: "Seconds a run", of: (row) => Math.max(row.seconds, 0.01), log: true };
  const trade = [["os_star", "unk"], ["known_accuracy", "unknown_accuracy"]]
    .filter(([known]) => table.metrics.includes(known))
    .map(([known, unknown]) => scatter(rows, axis(known), axis(unknown)));
  return [scatter(rows, time, axis(metric)), ...trade];
}
