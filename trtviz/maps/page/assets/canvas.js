// Drawing a layout as SVG, and moving the camera over it.
"use strict";

const READABLE_SCALE = 0.6;
const MARGIN = 24;

class Canvas {
  /** `actions` has `select(item)`, `toggle(fold)` and `moved()`. */
  constructor(actions) {
    this.actions = actions;
    this.svg = d3.select("#canvas");
    this.zoom = d3
      .zoom()
      .scaleExtent([0.01, 4])
      .on("zoom", (event) => d3.select("#scene").attr("transform", event.transform))
      .on("end", () => actions.moved());
    this.svg.call(this.zoom).on("dblclick.zoom", null);
  }

  draw(layout, overlay) {
    this.layout = layout;
    this.svg.selectAll("#scene > g").html(null);
    for (const shape of layout.shapes.values()) {
      if (shape.isOpen) this.#drawFrame(shape);
      else this.#drawBox(shape, shape.item.paint?.[overlay]?.[0]);
    }
    d3.select("#edges")
      .selectAll("path")
      .data(layout.edges)
      .join("path")
      .attr("class", "edge")
      .attr("d", (edge) => edge.path)
      .append("title")
      .text((edge) => edge.values.map((node) => `${node.name} ${node.value ?? ""}`).join("\n"));
  }

  mark(item) {
    this.svg.selectAll(".box, .tab").classed("selected", (shape) => shape.item === item);
    this.svg
      .selectAll(".edge")
      .classed("selected", (edge) => [edge.source, edge.target].includes(item));
  }

  #drawFrame(shape) {
    const { item, x, y, width, height, caption } = shape;
    const frame = d3.select("#frames").append("g").attr("transform", `translate(${x},${y})`);
    rectangle(frame, width, height).attr("class", `frame ${item.look} ${item.kind}`);
    const tab = this.#group("#titles", shape, `tab ${item.look}`, x + 3, y + 3);
    rectangle(tab, caption.width, caption.height);
    this.#write(tab, shape);
  }

  #drawBox(shape, fill) {
    const { item, x, y, width, height } = shape;
    const box = this.#group("#boxes", shape, `box ${item.look}`, x, y);
    box.classed("fold", isFold(item)).classed("painted", Boolean(fill)).style("--fill", fill);
    if (item.kind === "repeat") {
      rectangle(box, width, height).attr("class", "behind").attr("x", 5).attr("y", 5);
    }
    rectangle(box, width, height);
    this.#write(box, shape);
  }

  #group(layer, shape, classes, x, y) {
    return d3
      .select(layer)
      .append("g")
      .datum(shape)
      .attr("class", classes)
      .attr("transform", `translate(${x},${y})`)
      .on("click", () => this.actions.select(shape.item))
      .on("dblclick", () => isFold(shape.item) && this.actions.toggle(shape.item));
  }

  #write(group, { item, isOpen, caption }) {
    const indent = isFold(item) ? TOGGLE_WIDTH : 0;
    caption.lines.forEach(({ role, text }, index) => {
      const line = group.append("text").attr("class", role).style("font", FONTS[role]).text(text);
      line
        .attr("x", PADDING.x + (index ? 0 : indent))
        .attr("y", PADDING.y + 12 + index * LINE_HEIGHT);
    });
    if (!isFold(item)) return;
    const toggle = group.append("g").attr("class", "toggle");
    rectangle(toggle, PADDING.x + TOGGLE_WIDTH, 26);
    toggle
      .append("text")
      .attr("x", 10)
      .attr("y", 20)
      .style("font-size", "17px")
      .text(isOpen ? "⊟" : "⊞");
    toggle.on("dblclick", (event) => event.stopPropagation());
    toggle.on("click", (event) => {
      event.stopPropagation();
      this.actions.toggle(item);
    });
  }

  get #size() {
    const { clientWidth, clientHeight } = this.svg.node();
    return {
      width: clientWidth,
      height: clientHeight - document.getElementById("legend").offsetHeight,
    };
  }

  get #transform() {
    return d3.zoomTransform(this.svg.node());
  }

  /** The point in the middle of the canvas, and the scale. */
  get camera() {
    const { width, height } = this.#size;
    return [...this.#transform.invert([width / 2, height / 2]), this.#transform.k];
  }

  set camera([x, y, scale]) {
    const { width, height } = this.#size;
    const transform = d3.zoomIdentity
      .translate(width / 2, height / 2)
      .scale(scale)
      .translate(-x, -y);
    this.svg.call(this.zoom.transform, transform);
  }

  /** Shows the whole graph or, if that would be smaller than `smallest`, its top. */
  fit(smallest = 0.01) {
    const { x, y, width, height } = this.layout;
    const room = { width: this.#size.width - 2 * MARGIN, height: this.#size.height - 2 * MARGIN };
    const whole = Math.min(1, room.width / width, room.height / height);
    const scale = whole >= smallest ? whole : Math.max(smallest, Math.min(1, room.width / width));
    this.camera = [x + width / 2, y + Math.min(height, room.height / scale) / 2, scale];
  }

  /** Moves only if the item's caption is out of sight, or too small to read. */
  bringIntoSight(item) {
    const shape = this.layout.shapes.get(item);
    if (!shape) return;
    const { width, height } = shape.caption;
    const [left, top] = this.#transform.apply([shape.x, shape.y]);
    const [right, bottom] = this.#transform.apply([shape.x + width, shape.y + height]);
    const isInside = left > 0 && top > 0 && right < this.#size.width && bottom < this.#size.height;
    if (isInside && this.#transform.k >= READABLE_SCALE) return;
    this.camera = [shape.x + width / 2, shape.y + height / 2, Math.max(this.#transform.k, 0.9)];
  }

  /** Keeps the top of an item where it is on the screen while `redraw` changes the layout. */
  holding(item, redraw) {
    const before = this.layout.shapes.get(item);
    redraw();
    const after = this.layout.shapes.get(item);
    if (!before || !after) return;
    const [x, y, scale] = this.camera;
    const sideways = after.x + after.width / 2 - (before.x + before.width / 2);
    this.camera = [x + sideways, y + after.y - before.y, scale];
  }

  zoomBy(factor) {
    this.svg.call(this.zoom.scaleBy, factor);
  }

  panBy(right, down) {
    const [x, y, scale] = this.camera;
    this.camera = [x + right / scale, y + down / scale, scale];
  }
}

const rectangle = (parent, width, height) =>
  parent.append("rect").attr("width", width).attr("height", height);
