// The folds of a view, and which boxes show when some are open. An item is a node or a fold.
"use strict";

const COMFORTABLE_BOXES = 22;
const MOST_FIRST_BOXES = 70;
const MOST_BOXES = 200;

class Tree {
  constructor(view, top) {
    this.view = view;
    this.folds = new Map();
    this.parents = new Map();
    this.top = top.map((child) => this.#link(child));
  }

  #link(child) {
    if (typeof child === "number") return this.view.nodes[child];
    const children = child.children.map((inner) => this.#link(inner));
    const nodes = children.flatMap(nodesOf);
    const looks = d3.rollup(
      nodes,
      (alike) => alike.length,
      (node) => node.look,
    );
    const fold = { ...child, children, nodes, looks, look: lookOfFold(looks) };
    for (const inner of children) this.parents.set(inner, fold);
    this.folds.set(fold.id, fold);
    return fold;
  }

  /** The folds around an item, innermost first. */
  ancestors(item) {
    const parent = this.parents.get(item);
    return parent ? [parent, ...this.ancestors(parent)] : [];
  }

  /** The nodes and closed folds that show. */
  boxes(open, items = this.top) {
    return items.flatMap((item) => (open.has(item) ? this.boxes(open, item.children) : [item]));
  }

  /** The same, with each open fold before what it holds. */
  shown(open, items = this.top) {
    return items.flatMap((item) => [
      item,
      ...(open.has(item) ? this.shown(open, item.children) : []),
    ]);
  }

  /** Opens the folds that show most for their room, until the page is full. Repeats and loose nodes stay closed. */
  firstOpen() {
    const open = new Set();
    const total = d3.sum(this.top, (item) => this.#weight(item));
    for (;;) {
      const boxes = this.boxes(open);
      const fits = (fold) => {
        const limit = this.#weight(fold) > total / 2 ? MOST_FIRST_BOXES : COMFORTABLE_BOXES;
        return boxes.length + fold.children.length - 1 <= limit;
      };
      const folds = boxes.filter((box) => isFold(box) && !["repeat", "nodes"].includes(box.kind));
      const wanted = folds.filter((fold) => this.#weight(fold) > total / 10 && fits(fold));
      if (!wanted.length) return open;
      open.add(d3.greatest(wanted, (fold) => this.#weight(fold) / fold.children.length));
    }
  }

  /** The open folds that an address names. It may also say "most", or nothing. */
  openAs(text) {
    if (text === undefined) return this.firstOpen();
    if (text === "most") return this.#mostOpen();
    return new Set(
      text
        .split(".")
        .map((id) => this.folds.get(id))
        .filter(Boolean),
    );
  }

  /** Opens level after level, as far as a layout stays quick. */
  #mostOpen() {
    const open = new Set();
    const pending = this.top.filter(isFold);
    let boxes = this.top.length;
    for (const fold of pending) {
      if (boxes + fold.children.length - 1 > MOST_BOXES) continue;
      boxes += fold.children.length - 1;
      open.add(fold);
      pending.push(...fold.children.filter(isFold));
    }
    return open;
  }

  /** In a diff, only the changes count. */
  #weight(item) {
    const nodes = nodesOf(item);
    return (this.view.isDiff ? nodes.filter((node) => NOTABLE.includes(node.look)) : nodes).length;
  }
}

const isFold = (item) => "children" in item;
const nodesOf = (item) => item.nodes ?? [item];

function lookOfFold(looks) {
  if (looks.size === 1) return [...looks.keys()][0];
  if (looks.has("tensorrt")) return "mixed";
  return looks.has("blocker") ? "blocker" : "changed";
}
