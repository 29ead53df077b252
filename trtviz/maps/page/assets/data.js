// Reading the data that the page holds, and the words for it.
"use strict";

const MARKS = {
  tensorrt: { sign: "●", word: "in TensorRT" },
  blocker: { sign: "◆", word: "in PyTorch" },
  stranded: { sign: "◇", word: "stranded in PyTorch" },
  added: { sign: "+", word: "added" },
  removed: { sign: "−", word: "removed" },
  changed: { sign: "~", word: "changed" },
};

/** The looks that the user steps through: fallbacks, or the changes of a diff. */
const NOTABLE = ["blocker", "stranded", "added", "removed", "changed"];

async function unpack(name) {
  const text = atob(document.getElementById(`data-${name}`).textContent);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/** One stage or diff, with its nodes linked to each other. */
async function loadView(name) {
  const view = await unpack(`view-${name}`);
  for (const node of view.nodes) node.users = [];
  view.nodes.forEach((node, position) => {
    node.position = position;
    node.stack = view.stacks[node.stack];
    node.inputs = node.inputs.map((input) => view.nodes[input]);
    for (const input of node.inputs) input.users.push(node);
  });
  view.name = name;
  view.byName = new Map(view.nodes.map((node) => [node.name, node]));
  view.notable = view.nodes.filter((node) => NOTABLE.includes(node.look));
  view.trees = new Map(Object.entries(view.trees).map(([by, top]) => [by, new Tree(view, top)]));
  view.overlays = new Map(Object.entries(view.overlays));
  return view;
}

/** The nodes that hold every word of the query. One of exactly that name comes first. */
function searchNodes(view, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const found = view.nodes.filter((node) => {
    const { name, op, module, moduleClass, block, reason, stack } = node;
    const text = [name, op, module, moduleClass, block, reason?.code, stack.source].join(" ");
    return node.kind !== "weight" && words.every((word) => text.toLowerCase().includes(word));
  });
  return d3.sort(found, (node) => node.name !== query.trim());
}

const withCommas = d3.format(",");
const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;
const signed = (look, text) => (MARKS[look] ? `${MARKS[look].sign} ${text}` : text);
const reasonWord = (reason) => reason.code.replaceAll("_", " ");
