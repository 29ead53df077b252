// Everything around the graph but the inspector: the toolbar, the strip, the findings, the legend.
"use strict";

const MAX_FOUND = 100;

function showToolbar(explorer) {
  const { page, view, by, overlay } = explorer;
  const plain = (names) => names.map((name) => ({ name, title: name || "none" }));
  d3.select("#summary").text(view.summary);
  fillSelect("#view", page.views, view.name);
  fillSelect("#by", plain([...view.trees.keys()]), by);
  fillSelect("#overlay", plain(["", ...view.overlays.keys()]), overlay);
  showLegend(view, overlay);
}

function fillSelect(selector, choices, chosen) {
  const select = d3.select(selector);
  select
    .selectAll("option")
    .data(choices)
    .join("option")
    .attr("value", (choice) => choice.name)
    .property("disabled", (choice) => choice.isEmpty)
    .text((choice) => choice.title);
  select.property("value", chosen);
}

function showLegend(view, overlay) {
  const legend = d3.select("#legend").html(null);
  const looks = new Set(view.nodes.map((node) => node.look));
  for (const look of Object.keys(MARKS).filter((each) => looks.has(each))) {
    legend.append("span").attr("class", `ink ${look}`).text(signed(look, MARKS[look].word));
  }
  legend.append("span").attr("class", "muted").text("⊞ opens");
  const { note, scale = [] } = view.overlays.get(overlay) ?? {};
  for (const [meaning, fill] of scale) {
    legend.append("span").attr("class", "painted").style("background", fill).text(meaning);
  }
  paragraph(legend, note, "muted");
}

function showStrip(explorer) {
  const blocks = explorer.page.blocks ?? [];
  const total = d3.sum(blocks, (block) => block.size);
  const side = (block) => (block.kind === "tensorrt" ? "TensorRT" : "PyTorch");
  d3.select("#strip")
    .selectAll("button")
    .data(blocks)
    .join("button")
    .attr("class", (block) => block.kind)
    .attr("tabindex", -1) // the arrow keys reach the blocks in the graph
    .attr("title", (block) => `${block.name}: ${side(block)}, ${counted(block.size, "node")}`)
    .style("flex-grow", (block) => block.size)
    .style("flex-basis", `min(6px, ${30 / blocks.length}%)`) // so that the smallest block shows
    .text((block) => (block.kind === "tensorrt" && block.size > total / 25 ? block.name : ""))
    .on("click", (_, block) => explorer.goToBlock(block.name));
}

function showPosition(explorer) {
  const { stops, selected, view, query } = explorer;
  const noun = query ? "result" : view.isDiff ? "change" : "fallback";
  const index = stops.indexOf(selected);
  const position =
    index < 0 ? counted(stops.length, noun) : `${noun} ${index + 1} of ${stops.length}`;
  d3.select("#position").text(position);
  const blocks = new Set(selected ? nodesOf(selected).map((node) => node.block) : []);
  d3.selectAll("#strip button").attr(
    "aria-current",
    (block) => blocks.size === 1 && blocks.has(block.name),
  );
}

function showResults(panel, explorer) {
  const { page } = explorer;
  for (const { title, entries } of page.results) {
    heading(panel, title);
    for (const { text, node } of entries) {
      if (node && page.blocks) link(panel, () => explorer.goToLowered(node)).text(`${text} ›`);
      else paragraph(panel, text);
    }
  }
}

function showFindings(explorer) {
  const { page, view, query, stops } = explorer;
  const panel = d3.select("#panels").html(null);
  if (query || view.isDiff) {
    if (view.isEdit && !query) showResults(panel, explorer);
    const title = counted(stops.length, query ? "result" : "change");
    if (stops.length) nodeList(panel, title, stops, explorer, MAX_FOUND);
    else heading(panel, title);
    return;
  }
  showResults(panel, explorer);
  heading(panel, "Blockers, worst first");
  if (!page.blockers) paragraph(panel, "Unknown: the model was not lowered.", "muted");
  else if (!page.blockers.length) paragraph(panel, "No op blocks TensorRT.", "muted");
  for (const blocker of page.blockers ?? []) {
    const button = link(panel, () => explorer.goToLowered(blocker.nodes[0]));
    paragraph(button, signed("blocker", `${blocker.op} ×${blocker.nodes.length}`), "ink blocker");
    paragraph(button, `${reasonWord(blocker.reason)}. ${blocker.payoff}`, "muted");
    paragraph(button, blocker.reason.remedy && `Try: ${blocker.reason.remedy}`, "muted");
  }
  if (page.warnings?.length) heading(panel, "Warnings");
  for (const warning of page.warnings ?? []) paragraph(panel, warning);
}
