// The keys and the toolbar's controls.
"use strict";

const PAN_STEP = 120;

/** Each row has the help's two columns, and the action of each key. */
function bindings(explorer) {
  const { canvas } = explorer;
  const toggle = () =>
    explorer.selected && isFold(explorer.selected) && explorer.toggle(explorer.selected);
  const open = () => explorer.open.has(explorer.selected) || toggle();
  const pan = (right, down) => () => canvas.panBy(right * PAN_STEP, down * PAN_STEP);
  const zoomIn = () => canvas.zoomBy(1.25);
  const stage = (direction) => () => {
    const names = explorer.page.views.filter((view) => !view.isEmpty).map((view) => view.name);
    explorer.change({ view: neighbour(names, explorer.view.name, direction) });
  };
  const regroup = () =>
    explorer.change({ by: neighbour([...explorer.view.trees.keys()], explorer.by, 1) });
  const repaint = () =>
    explorer.paint(neighbour(["", ...explorer.view.overlays.keys()], explorer.overlay, 1));
  return [
    [
      "↓ ↑",
      "Select the next or previous box",
      { ArrowDown: () => explorer.move(1), ArrowUp: () => explorer.move(-1) },
    ],
    ["→ ←", "Open or close it", { ArrowRight: open, ArrowLeft: () => explorer.close() }],
    ["Enter, Space", "Switch between the two", { Enter: toggle, " ": toggle }],
    [
      "n N",
      "The next or previous fallback, change or result",
      { n: () => explorer.step(1), N: () => explorer.step(-1) },
    ],
    ["/", "Search", { "/": () => document.getElementById("search").select() }],
    ["] [", "The next or previous stage", { "]": stage(1), "[": stage(-1) }],
    ["g", "Group by modules or by blocks", { g: regroup }],
    ["o", "The next overlay", { o: repaint }],
    ["w a s d", "Pan", { w: pan(0, -1), a: pan(-1, 0), s: pan(0, 1), d: pan(1, 0) }],
    [
      "+ - 0",
      "Zoom in, out, or to fit",
      { "+": zoomIn, "=": zoomIn, "-": () => canvas.zoomBy(0.8), 0: () => canvas.fit() },
    ],
    ["r", "Reset the folds and the selection", { r: () => explorer.change({ node: undefined }) }],
    ["t", "Light or dark", { t: () => explorer.switchTheme() }],
    ["?", "This help", { "?": () => document.getElementById("help").showModal() }],
  ];
}

function connectControls(explorer) {
  const rows = bindings(explorer);
  const actions = Object.assign({}, ...rows.map(([, , keys]) => keys));
  for (const [keys, meaning] of rows) {
    d3.select("#keys").append("dt").text(keys);
    d3.select("#keys").append("dd").text(meaning);
  }
  document.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || belongsElsewhere(event)) return;
    event.preventDefault();
    actions[event.key]();
  });
  const buttons = { previous: "N", next: "n", fit: "0", reset: "r", theme: "t", "ask-help": "?" };
  for (const [id, key] of Object.entries(buttons)) d3.select(`#${id}`).on("click", actions[key]);
  d3.select("#view").on("change", (event) => explorer.change({ view: event.target.value }));
  d3.select("#by").on("change", (event) => explorer.change({ by: event.target.value }));
  d3.select("#overlay").on("change", (event) => explorer.paint(event.target.value));
  connectSearch(explorer);
}

/** Whether the browser, or the control that has the focus, has its own use for the key. */
function belongsElsewhere({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || target.closest("input, select, dialog")) return true;
  return target.matches("button") && ["Enter", " "].includes(key);
}

function connectSearch(explorer) {
  d3.select("#search")
    .on("input", (event) => explorer.search(event.target.value))
    .on("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "Escape") return;
      event.stopPropagation();
      if (event.key === "Enter") {
        explorer.step(1);
      } else {
        event.target.value = "";
        explorer.search("");
      }
      document.getElementById("canvas").focus();
    });
}
