// What the user is looking at, and each way to change it.
"use strict";

const PARTITION = "partitioned";

class Explorer {
  #views = new Map();
  /** The folds that were opened only to show the last node gone to. The next step closes them. */
  #revealed = [];

  constructor(page, graphviz) {
    this.page = page;
    this.graphviz = graphviz;
    this.canvas = new Canvas({
      select: (item) => this.select(item),
      toggle: (fold) => this.toggle(fold),
      moved: () => writeAddress(this),
    });
  }

  get tree() {
    return this.view.trees.get(this.by);
  }

  /** Shows what the fields of an address say. Those that name nothing here are ignored. */
  async restore(fields) {
    document.body.ariaBusy = "true";
    const isKnown = this.page.views.some(({ name, isEmpty }) => name === fields.view && !isEmpty);
    const name = isKnown ? fields.view : this.page.opening.view;
    if (!this.#views.has(name)) this.#views.set(name, loadView(name));
    const view = (this.view = await this.#views.get(name));
    this.by = view.trees.has(fields.by) ? fields.by : "modules";
    this.overlay = view.overlays.has(fields.overlay) ? fields.overlay : "";
    this.open = this.tree.openAs(fields.open);
    this.selected = view.byName.get(fields.node) ?? this.tree.folds.get(fields.fold);
    this.#revealed = [];
    if (this.selected) this.#reveal(this.selected);
    if (["light", "dark"].includes(fields.theme))
      document.documentElement.dataset.theme = fields.theme;
    showToolbar(this);
    this.#draw();
    d3.select("#search").property("value", fields.search ?? "");
    this.search(fields.search ?? "");
    this.select(this.selected);
    this.#aim(cameraIn(fields));
    document.body.ariaBusy = "false";
  }

  /** Another stage or grouping, with the same node selected if it is there too. */
  change(fields) {
    const { view, by, overlay, query, selected } = this;
    return this.restore({
      view: view.name,
      by,
      overlay,
      search: query,
      node: selected?.name,
      ...fields,
    });
  }

  goToBlock(name) {
    return this.change({ view: PARTITION, by: "blocks", node: undefined, fold: name });
  }

  goToLowered(name) {
    return this.change({ view: PARTITION, node: name });
  }

  goTo(node) {
    for (const fold of this.#revealed) this.open.delete(fold);
    this.#reveal(node);
    this.#draw();
    this.select(node);
    this.canvas.bringIntoSight(node);
  }

  select(item) {
    this.selected = item;
    this.canvas.mark(item);
    showInspector(this);
    showPosition(this);
    writeAddress(this);
  }

  toggle(fold) {
    if (!this.open.delete(fold)) this.open.add(fold);
    this.#revealed = [];
    this.canvas.holding(fold, () => this.#draw());
    this.select(fold);
  }

  /** Closes the selected fold if it is open, and otherwise the one around the selection. */
  close() {
    const fold = this.open.has(this.selected)
      ? this.selected
      : this.tree.parents.get(this.selected);
    if (fold) this.toggle(fold);
  }

  /** Selects the next or the previous of the boxes and frames that show. */
  move(direction) {
    const item = neighbour(this.tree.shown(this.open), this.selected, direction);
    this.select(item);
    this.canvas.bringIntoSight(item);
  }

  /** Goes to the next or the previous stop: a result of the search, a change or a fallback. */
  step(direction) {
    if (this.stops.length) this.goTo(neighbour(this.stops, this.selected, direction));
  }

  search(query) {
    this.query = query.trim();
    this.stops = this.query ? searchNodes(this.view, this.query) : this.view.notable;
    showFindings(this);
    showPosition(this);
    writeAddress(this);
  }

  paint(overlay) {
    this.overlay = overlay;
    showToolbar(this);
    this.canvas.holding(this.selected ?? this.tree.top[0], () => this.#draw());
    this.select(this.selected);
  }

  switchTheme() {
    const { dataset } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    writeAddress(this);
  }

  #reveal(item) {
    this.#revealed = this.tree.ancestors(item).filter((fold) => !this.open.has(fold));
    for (const fold of this.#revealed) this.open.add(fold);
  }

  #draw() {
    d3.select("#problem").text("");
    this.canvas.draw(layOut(this.graphviz, this.tree, this.open, this.overlay), this.overlay);
  }

  #aim(camera) {
    if (camera) {
      this.canvas.camera = camera;
      return;
    }
    this.canvas.fit(READABLE_SCALE);
    this.canvas.bringIntoSight(this.selected);
  }
}

/** The item after or before `current`, going round. If that is not among them, the first or last. */
function neighbour(items, current, direction) {
  const index = items.indexOf(current);
  if (index < 0) return items.at(direction > 0 ? 0 : -1);
  return items.at((index + direction) % items.length);
}
