// Draws the flame graph, and lets the reader zoom, search and walk it with the keyboard.
"use strict";

/** @typedef {{box: FlameBox, left: number, width: number}} PlacedBox `left` and `width` are fractions of the graph. */

/**
 * Places `zoomed` and its ancestors at full width, and below them the boxes that are wide enough to see.
 * @type {(zoomed: FlameBox) => PlacedBox[]}
 */
const placeBoxes = (zoomed) => {
  const [MIN_WIDTH, MAX_BOXES] = [0.0015, 4000];
  for (let minWidth = MIN_WIDTH; ; minWidth *= 2) {
    const placed = [{ box: zoomed, left: 0, width: 1 }];
    for (let index = 0; index < placed.length && placed.length <= MAX_BOXES; index++) {
      let left = placed[index].left;
      for (const box of placed[index].box.children) {
        const width = box.weight / zoomed.weight;
        if (!(width >= minWidth)) break;
        placed.push({ box, left, width });
        left += width;
      }
    }
    if (placed.length > MAX_BOXES) continue;
    for (let box = zoomed.parent; box; box = box.parent) placed.unshift({ box, left: 0, width: 1 });
    return placed;
  }
};

/** @param {HTMLElement} graph */
function setUpFlameGraph(graph) {
  const [ROW_HEIGHT, MIN_LABELLED_WIDTH, HUES] = [21, 0.015, [215, 30, 150, 275, 55, 185, 330, 100]];
  const data = readData("flame-data");
  const tree = new StackTree(data);
  const modules = [...new Set(tree.nodes.map((node) => node.code.module).filter(Boolean))];
  /** @type {PlacedBox[]} */
  let placed = [];
  /** @type {FlameBox} */
  let zoomed;
  /** @type {StackNode[]} */
  let matches = [];
  let selected = 0;

  /** @type {(weight: number) => string} */
  const amount = (weight) =>
    `${data.weighsTime ? formatTime(weight) : formatCount(weight, "sample")}, ${formatShare(weight, tree.root.weight)}`;
  /** @type {(box: FlameBox) => string[]} */
  const describe = ({ code, weight, parts }) => {
    const self = parts.reduce((sum, [node]) => sum + node.self, 0);
    return [code.name, code.module, amount(weight), state.get("flame.view") ? "" : `self ${amount(self)}`];
  };
  /** @type {(box: ?FlameBox) => void} */
  const zoomTo = (box) => box && state.set({ "flame.zoom": pathTo(box) }, true);
  const reset = () => state.set({ "flame.zoom": "", "flame.only": "", "flame.view": "", "flame.find": "" }, true);
  const zoomOut = () => (zoomed.parent ? zoomTo(zoomed.parent) : state.set({ "flame.only": "" }, true));

  /** @param {number} index Of a placed box, or -1 to keep the selection. */
  function select(index) {
    if (index < 0) return;
    graph.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    selected = index;
    const { box } = placed[index];
    graph.children[index].setAttribute("aria-selected", "true");
    graph.setAttribute("aria-activedescendant", graph.children[index].id);
    scrollWithin(graph, box.depth * ROW_HEIGHT, (box.depth + 1) * ROW_HEIGHT);
    const [name, ...details] = describe(box);
    const links = [
      box.code.id > 0 && [`flame&flame.only=${box.code.id}`, "all its callees"],
      box.code.id > 0 && [`flame&flame.only=${box.code.id}&flame.view=callers`, "all its callers"],
      box.code.anchor && [box.code.anchor, "source"],
    ].filter(Boolean);
    const list = element("span", { class: "links" }, ...links.map(([to, text]) => element("a", { href: `#${to}` }, text)));
    byId("flame-selection").replaceChildren(element("code", {}, name), ` ${details.filter(Boolean).join("; ")} `, list);
  }

  /** @type {(step: number) => void} */
  const selectBeside = (step) => {
    if (placed[selected + step]?.box.depth === placed[selected].box.depth) select(selected + step);
  };

  state.watch("flame", () => {
    const query = state.get("flame.find").trim().toLowerCase();
    /** @type {(code: FlameFunction) => boolean} */
    const isMatch = (code) => query !== "" && code.id > 0 && code.name.toLowerCase().includes(query);
    const only = tree.functions.get(state.get("flame.only"));
    zoomed = tree.view(state.get("flame.view") === "callers", only).descend(state.get("flame.zoom"));
    placed = placeBoxes(zoomed);
    const boxes = placed.map(({ box, left, width }, index) => {
      const { name, module } = box.code;
      const colour = module ? `--hue:${HUES[modules.indexOf(module) % HUES.length]}` : "--saturation:0%";
      const style = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * ROW_HEIGHT}px;${colour}`;
      const kind = `${isMatch(box.code) ? "match" : ""} ${box.depth < zoomed.depth ? "above" : ""}`;
      const attributes = { id: `box-${index}`, role: "treeitem", "aria-level": box.depth + 1, "aria-label": name };
      return element("div", { ...attributes, style, class: kind }, width >= MIN_LABELLED_WIDTH ? name : "");
    });
    graph.replaceChildren(...boxes);
    graph.style.height = `${(placed.at(-1).box.depth + 1) * ROW_HEIGHT}px`;
    graph.classList.toggle("searching", query !== "");
    select(zoomed.depth);
    tooltip.hide();

    matches = query ? tree.outermost(isMatch) : [];
    const weight = matches.reduce((sum, node) => sum + node.weight, 0);
    const found = matches.length
      ? `Matches have ${data.isPruned ? "at least " : ""}${amount(weight)}, in ${formatCount(matches.length, "place")}. Enter goes to the next.`
      : "No function in the graph matches.";
    const notes = [only && `All calls of ${only.name} are merged.`, query && found];
    byId("flame-matches").textContent = notes.filter(Boolean).join(" ");
    byId("flame-out").disabled = !zoomed.parent && !only;
  });

  state.bind(byId("flame-find"), "flame.find");
  state.bind(byId("flame-view"), "flame.view", { "flame.zoom": "" });
  byId("flame-out").addEventListener("click", zoomOut);
  byId("flame-reset").addEventListener("click", reset);
  onKeys(byId("flame-find"), {
    Enter: () => {
      const current = matches.findIndex((node) => node === zoomed.parts[0]?.[0]);
      const next = matches[(current + 1) % matches.length];
      if (next) state.set({ "flame.zoom": pathTo(next), "flame.only": "", "flame.view": "" }, true);
    },
  });
  onKeys(graph, {
    ArrowUp: () => select(placed.findIndex(({ box }) => box === placed[selected].box.parent)),
    ArrowDown: () => select(placed.findIndex(({ box }) => box.parent === placed[selected].box)),
    ArrowLeft: () => selectBeside(-1),
    ArrowRight: () => selectBeside(1),
    Enter: () => zoomTo(placed[selected].box),
    Escape: zoomOut,
    Home: reset,
    "/": () => byId("flame-find").focus(),
  });
  /** @type {(event: Event) => FlameBox | undefined} */
  const boxAt = ({ target }) => placed[target.id.slice("box-".length)]?.box;
  graph.addEventListener("click", (event) => zoomTo(boxAt(event)));
  graph.addEventListener("pointerleave", tooltip.hide);
  graph.addEventListener("pointermove", (event) => {
    if (boxAt(event)) tooltip.show(describe(boxAt(event)), event.clientX, event.clientY);
    else tooltip.hide();
  });
}

if (byId("flame-graph")) setUpFlameGraph(byId("flame-graph"));
