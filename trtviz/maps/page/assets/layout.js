// Placing the boxes that show. Graphviz is given only numbers, never text from the model.
"use strict";

/** A value that more boxes than this read gets an edge to the first of them only. */
const MAX_READERS = 4;
const POINTS_PER_INCH = 72;

/** The shapes and edges to draw. A shape is a box, or the frame of an open fold. */
function layOut(graphviz, tree, open, overlay) {
  const { edges, reads } = wire(tree, tree.boxes(open));
  const shapes = new Map();
  for (const item of tree.shown(open)) {
    const isOpen = open.has(item);
    const caption = isOpen
      ? frameCaption(item, tree)
      : boxCaption(item, tree, overlay, reads.get(item));
    shapes.set(item, {
      item,
      isOpen,
      caption,
      name: `${isOpen ? "cluster" : "box"}${shapes.size}`,
    });
  }
  const placed = JSON.parse(
    graphviz.renderString(dotSource(tree, shapes, edges), { format: "json0" }),
  );
  const objects = d3.index(placed.objects, (object) => object.name);
  for (const shape of shapes.values()) Object.assign(shape, bounds(objects.get(shape.name), shape));
  for (const edge of placed.edges ?? []) edges[edge.id].path = curve(edge.pos);
  return { shapes, edges, ...corners(placed.bb) };
}

function wire(tree, boxes) {
  const boxOf = new Map(boxes.flatMap((box) => nodesOf(box).map((node) => [node, box])));
  const reads = new Map(boxes.map((box) => [box, []]));
  const edges = [];
  for (const source of boxes) {
    const byTarget = new Map();
    for (const value of nodesOf(source)) {
      const readers = new Set(value.users.map((user) => boxOf.get(user)));
      const targets = [...readers].filter((box) => box && box !== source);
      const unlinked = targets.length > MAX_READERS ? targets.splice(1) : [];
      for (const box of unlinked) reads.get(box).push(value.name);
      for (const target of targets) {
        if (!byTarget.has(target)) byTarget.set(target, { source, target, values: [] });
        byTarget.get(target).values.push(value);
      }
    }
    edges.push(...byTarget.values());
  }
  return { edges, reads };
}

function dotSource(tree, shapes, edges) {
  const statement = (item) => {
    const { name, isOpen, caption } = shapes.get(item);
    const { width, height } = caption;
    if (!isOpen)
      return `${name} [width=${width / POINTS_PER_INCH} height=${height / POINTS_PER_INCH}]`;
    const cell = `<td fixedsize="true" width="${width}" height="${height - 8}"></td>`;
    const label = `<<table border="0" cellspacing="0"><tr>${cell}</tr></table>>`;
    return `subgraph ${name} { label=${label} margin=12\n${item.children.map(statement).join("\n")} }`;
  };
  const links = edges.map(
    ({ source, target }, id) =>
      `${shapes.get(source).name} -> ${shapes.get(target).name} [id=${id}]`,
  );
  return `digraph {
    newrank=true ranksep=0.35 nodesep=0.25
    node [shape=box fixedsize=true label=""]
    edge [arrowhead=none]
    ${[...tree.top.map(statement), ...links].join("\n")}
  }`;
}

// Graphviz's y axis points up, and the screen's down.
function point(text) {
  const [x, y] = text.split(",").map(Number);
  return [x, -y];
}

function corners(text) {
  const [left, bottom, right, top] = text.split(",").map(Number);
  return { x: left, y: -top, width: right - left, height: top - bottom };
}

function bounds(object, { isOpen, caption: { width, height } }) {
  if (isOpen) return corners(object.bb);
  const [x, y] = point(object.pos);
  return { x: x - width / 2, y: y - height / 2, width, height };
}

/** Graphviz gives no route for an edge that it could not place. */
function curve(text) {
  if (!text) return null;
  const [start, ...rest] = text.split(" ").map(point);
  return `M${start} C${rest.join(" ")}`;
}
