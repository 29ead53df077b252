// Starting the page.
"use strict";

function report(problem) {
  d3.select("#problem").text(`The map could not be drawn: ${problem}`);
}

async function start() {
  const [page, graphviz] = await Promise.all([unpack("page"), Viz.instance()]);
  document.title = `${page.title} · trtviz`;
  d3.select("#title").text(page.title);
  const explorer = new Explorer(page, graphviz);
  showStrip(explorer);
  await explorer.restore(readAddress(page));
  connectControls(explorer);
  addEventListener("hashchange", () => explorer.restore(readAddress(page)));
}

addEventListener("error", (event) => report(event.message));
addEventListener("unhandledrejection", (event) => report(event.reason));
start();
