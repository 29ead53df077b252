// What the inspector says of a node or a fold. Text from the model is only ever set as text.
"use strict";

const MAX_LISTED = 12;

const heading = (parent, text) => parent.append("h2").text(text);
const paragraph = (parent, text, classes = null) =>
  text && parent.append("p").attr("class", classes).text(text);
const link = (parent, action) => parent.append("button").attr("class", "link").on("click", action);

function nodeLink(parent, node, explorer) {
  const button = link(parent, () => explorer.goTo(node));
  button.append("span").attr("class", `ink ${node.look}`).text(signed(node.look, node.name));
  button
    .append("span")
    .attr("class", "muted")
    .text(` ${node.value ?? ""}`);
  return button;
}

function nodeList(parent, title, nodes, explorer, limit = MAX_LISTED) {
  if (!nodes.length) return;
  heading(parent, title);
  for (const node of nodes.slice(0, limit)) nodeLink(parent, node, explorer);
  if (nodes.length > limit) paragraph(parent, `and ${nodes.length - limit} more`, "muted");
}

function facts(parent, rows) {
  const list = parent.append("dl");
  for (const [label, text] of rows.filter(([, text]) => text)) {
    list.append("dt").text(label);
    list.append("dd").append("code").text(text);
  }
}

function showInspector(explorer) {
  const panel = d3.select("#inspector").html(null);
  const item = explorer.selected;
  if (item) {
    (isFold(item) ? inspectFold : inspectNode)(panel, item, explorer);
    return;
  }
  heading(panel, "Inspector");
  paragraph(
    panel,
    "Click a box for its shapes, its source line and why it runs where it does.",
    "muted",
  );
  facts(panel, [["settings", explorer.page.settings]]);
}

function inspectNode(panel, node, explorer) {
  heading(panel, node.name);
  if (node.block) placement(panel, node, explorer);
  if (node.before) panel.append("code").attr("class", "card removed").text(`− ${node.before}`);
  if (node.after) panel.append("code").attr("class", "card added").text(`+ ${node.after}`);
  facts(panel, [
    ["kind", node.kind !== "op" && node.kind],
    ["call", node.call],
    ["value", node.value],
    ["results", node.results?.map(([label, name]) => `${label} = ${name}`).join("\n")],
    ["note", node.note],
    ["module", node.module && `${node.module} (${node.moduleClass})`],
    ["source", node.stack.source && `${node.stack.source}\n${node.stack.code}`],
    ["made by", node.madeBy],
    ...paintRows(node),
  ]);
  nodeList(panel, "Inputs", node.inputs, explorer);
  nodeList(panel, "Users", node.users, explorer);
  for (const [name, ...lines] of node.bodies ?? []) {
    heading(panel, `Body ${name}`);
    panel.append("code").text(lines.join("\n"));
  }
  if (node.stack.frames) heading(panel, "Stack, innermost first");
  for (const [place, code] of node.stack.frames ?? []) {
    paragraph(panel, place, "muted");
    panel.append("code").text(code);
  }
}

function placement(panel, node, explorer) {
  const { blocks, blockers } = explorer.page;
  const block = blocks.find((each) => each.name === node.block);
  const card = panel.append("div").attr("class", `card ${node.look}`);
  const title = node.reason ? `PyTorch: ${reasonWord(node.reason)}` : "TensorRT";
  paragraph(card, signed(node.look, title), "ink");
  if (node.reason) {
    explain(card, node.reason);
    paragraph(card, block.effect, "muted");
    paragraph(card, blockers.find((each) => each.nodes.includes(node.name))?.payoff, "muted");
  }
  link(panel, () => explorer.goToBlock(block.name)).text(
    `Block ${block.name}, ${counted(block.size, "node")} ›`,
  );
}

function explain(card, reason) {
  paragraph(card, reason.message);
  paragraph(card, reason.remedy && `Try: ${reason.remedy}`);
}

function inspectFold(panel, fold, explorer) {
  heading(panel, fold.title);
  paragraph(
    panel,
    [fold.subtitle, counted(fold.nodes.length, "node"), fold.cost].filter(Boolean).join(" · "),
  );
  const verb = explorer.open.has(fold) ? "Close" : "Open";
  panel
    .append("button")
    .text(verb)
    .on("click", () => explorer.toggle(fold));
  facts(panel, paintRows(fold));
  const fallbacks = fold.nodes.filter((node) => node.reason);
  const cause = (node) =>
    node.look === "stranded" ? "stranded" : `${node.op}: ${reasonWord(node.reason)}`;
  for (const [title, nodes] of d3.groups(fallbacks, cause).slice(0, MAX_LISTED)) {
    const card = panel.append("div").attr("class", `card ${nodes[0].look}`);
    paragraph(card, signed(nodes[0].look, `${title} ×${nodes.length}`), "ink");
    explain(card, nodes[0].reason);
    nodeLink(card, nodes[0], explorer);
  }
  const inside = new Set(fold.nodes);
  const read = [...new Set(fold.nodes.flatMap((node) => node.inputs))];
  nodeList(
    panel,
    "Changes",
    fold.nodes.filter((node) => node.before || node.after),
    explorer,
  );
  nodeList(
    panel,
    "Reads",
    read.filter((node) => !inside.has(node) && node.kind !== "weight"),
    explorer,
  );
  nodeList(
    panel,
    "Gives",
    fold.nodes.filter((node) => node.users.some((user) => !inside.has(user))),
    explorer,
  );
  heading(panel, "Ops");
  const ops = d3.sort(
    d3.groups(fold.nodes, (node) => node.op),
    ([, nodes]) => -nodes.length,
  );
  paragraph(panel, ops.map(([op, nodes]) => `${op} ×${nodes.length}`).join(", "));
}

const paintRows = (item) =>
  Object.entries(item.paint ?? {}).map(([name, [, lines]]) => [name, lines.join("\n")]);
