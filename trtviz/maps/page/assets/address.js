// The view as the fragment of the page's address.
"use strict";

/** The fragment's fields, or those that the page opens with if it has none. */
function readAddress(page) {
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return Object.keys(fields).length ? fields : page.opening;
}

function writeAddress({ view, by, overlay, query, open, selected, canvas }) {
  const [x, y, scale] = canvas.camera;
  const fields = {
    view: view.name,
    by,
    overlay,
    search: query,
    node: selected?.name,
    fold: selected?.id,
    open: [...open].map((fold) => fold.id).join(".") || "none",
    at: [x.toFixed(0), y.toFixed(0), scale.toFixed(3)].join("_"),
    theme: document.documentElement.dataset.theme,
  };
  const given = Object.entries(fields).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
}

function cameraIn(fields) {
  const camera = (fields.at ?? "").split("_").map(Number);
  return camera.length === 3 && camera.every(Number.isFinite) && camera[2] > 0 ? camera : null;
}
