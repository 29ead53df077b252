// The words on a box, and the room that they need.
"use strict";

const MAX_CHARACTERS = 46;
const MAX_TYPE = 32;
const MAX_OUTPUTS = 6;
const LINE_HEIGHT = 16;
const PADDING = { x: 12, y: 7 };
const TOGGLE_WIDTH = 22;
const FONTS = {
  title: "600 13px system-ui, sans-serif",
  ink: "600 12px system-ui, sans-serif",
  detail: "12px system-ui, sans-serif",
};
const ruler = document.createElement("canvas").getContext("2d");

/** `reads` names the widely read values that reach the box without an edge. */
function boxCaption(item, tree, overlay, reads) {
  const lines = isFold(item) ? foldLines(item, tree) : nodeLines(item, tree);
  if (reads.length) lines.push(["detail", `reads ${reads.join(", ")}`]);
  for (const text of item.paint?.[overlay]?.[1] ?? []) lines.push(["ink", text]);
  return measured(lines, isFold(item));
}

function frameCaption(fold, tree) {
  const title = [within(fold.title, fold, tree), fold.subtitle].filter(Boolean).join(" · ");
  return { ...measured([["title", title]], true), height: 26 };
}

function nodeLines(node, tree) {
  const lines = [["title", signed(node.look, node.name)]];
  if (node.kind === "output") return [...lines, ...outputLines(node)];
  if (node.kind !== "op") return [...lines, ["detail", brief(node)]];
  const op = node.name.startsWith(node.op) ? "" : node.op;
  lines.push(["detail", [op, brief(node)].filter(Boolean).join(" → ")]);
  lines.push(["detail", within(node.module ?? "", node, tree)]);
  if (node.reason) lines.push(["ink", reasonWord(node.reason)]);
  return lines;
}

function outputLines({ results = [] }) {
  const lines = results.slice(0, MAX_OUTPUTS).map(([label]) => ["detail", label]);
  const rest = results.length - lines.length;
  return rest ? [...lines, ["detail", `and ${rest} more`]] : lines;
}

/** A node's type as a box shows it. The inspector has it in full. */
function brief({ value = "", brief: text = value }) {
  return text.length <= MAX_TYPE ? text : `${text.slice(0, MAX_TYPE - 1)}…`;
}

function foldLines(fold, tree) {
  const size = [counted(fold.nodes.length, "node"), brief(fold.nodes.at(-1))].filter(Boolean);
  const tallies = NOTABLE.filter((look) => fold.looks.has(look)).map((look) =>
    signed(look, `${withCommas(fold.looks.get(look))} ${MARKS[look].word}`),
  );
  return [
    ["title", signed(fold.look, within(fold.title, fold, tree))],
    [fold.kind === "repeat" ? "ink" : "detail", fold.subtitle],
    ["detail", size.join(" → ")],
    ["detail", fold.cost],
    ...tallies.map((text) => ["ink", text]),
  ];
}

/** A module's path, less the part that the frame around the item already gives. */
function within(path, item, tree) {
  const frame = tree.ancestors(item).find((fold) => fold.kind === "module");
  if (frame?.title === path) return "";
  if (!frame || !path.startsWith(`${frame.title}.`)) return path;
  const rest = path.slice(frame.title.length + 1);
  const isNumber = /^\d/.test(rest); // alone, that says nothing
  return isNumber ? `${frame.title.split(".").at(-1)}.${rest}` : rest;
}

function measured(lines, hasToggle) {
  const kept = lines.filter(([, text]) => text).map(([role, text]) => ({ role, text: cut(text) }));
  const widths = kept.map(({ role, text }, index) => {
    ruler.font = FONTS[role];
    return ruler.measureText(text).width + (hasToggle && index === 0 ? TOGGLE_WIDTH : 0);
  });
  const width = Math.ceil(Math.max(30, ...widths)) + 2 * PADDING.x;
  return { lines: kept, width, height: kept.length * LINE_HEIGHT + 2 * PADDING.y };
}

/** Keeps both ends, since the end of a path says the most. The inspector has the whole. */
function cut(text) {
  if (text.length <= MAX_CHARACTERS) return text;
  return `${text.slice(0, 20)}…${text.slice(21 - MAX_CHARACTERS)}`;
}
