// Keeps the view in the page's address, as `#ELEMENT&KEY=VALUE&...`. The controls and the content are both drawn from
// that state, so they agree after Back or a reload, and an address leads another reader to the same view.
"use strict";

const state = (() => {
  /** @type {(hash: string) => [string, URLSearchParams]} */
  const parse = (hash) => {
    const [id, ...pairs] = hash.slice(1).split("&");
    return [id, new URLSearchParams(pairs.join("&"))];
  };
  let [place, values] = parse(location.hash);
  /** @type {(() => void)[]} */
  const watchers = [];
  const notify = () => watchers.forEach((watcher) => watcher());

  /** @type {(key: string) => string} */
  const get = (key) => values.get(key) ?? "";

  /**
   * Changes some keys. An empty value removes its key.
   * @param {Record<string, string>} changes
   * @param {boolean} [isStep] Whether Back is to undo the change.
   */
  function set(changes, isStep = false) {
    for (const [key, value] of Object.entries(changes)) {
      if (value) values.set(key, value);
      else values.delete(key);
    }
    const query = values.toString();
    const hash = `#${place}${query && "&"}${query}`;
    notify();
    if (hash !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", hash);
  }

  /** @type {(group: string) => string[]} */
  const keysOf = (group) => [...values.keys()].filter((key) => key.startsWith(`${group}.`));

  /**
   * Calls `draw` now, and whenever a key that begins with `group` and a dot changes.
   * @type {(group: string, draw: () => void) => void}
   */
  const watch = (group, draw) => {
    let drawn;
    const drawIfChanged = () => {
      const current = JSON.stringify(keysOf(group).map((key) => [key, get(key)]));
      if (current === drawn) return;
      drawn = current;
      draw();
    };
    watchers.push(drawIfChanged);
    drawIfChanged();
  };

  /**
   * Makes a field show and change `key`. A change also applies `alsoSet`.
   * @type {(field: HTMLInputElement | HTMLSelectElement, key: string, alsoSet?: Record<string, string>) => void}
   */
  const bind = (field, key, alsoSet = {}) => {
    const show = () => {
      if (field.value !== get(key)) field.value = get(key);
    };
    field.addEventListener("input", () => set({ ...alsoSet, [key]: field.value }));
    watchers.push(show);
    addEventListener("pageshow", show);
    show();
  };

  /** Scrolls to the element that the address names, and gives it the focus. */
  function reveal() {
    const target = byId(place);
    if (!target) return;
    target.closest("details")?.setAttribute("open", "");
    target.scrollIntoView({ block: target.matches("section") ? "start" : "center" });
    const focused = target.querySelector("#flame-graph, #timeline-view") ?? target;
    if (focused.tabIndex < 0) focused.tabIndex = -1;
    focused.focus({ preventScroll: true });
  }

  // A link that has keys replaces the view of its section, and leaves the other sections as they are.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const [id, changes] = parse(link.hash);
    const cleared = [...changes].length > 0 ? keysOf(id).map((key) => [key, ""]) : [];
    place = id;
    set(Object.fromEntries([...cleared, ...changes]), true);
    reveal();
  });
  addEventListener("popstate", () => {
    [place, values] = parse(location.hash);
    notify();
  });
  // After Back or a reload, the browser restores the scroll position itself.
  addEventListener("load", () => performance.getEntriesByType("navigation")[0]?.type === "navigate" && reveal());

  return { get, set, watch, bind };
})();
