// The tree of stacks, and the views of it that the flame graph draws: callees or callers, of all or of one function.
"use strict";

/** @typedef {{id: number, name: string, module: string, anchor: ?string}} FlameFunction */
/** @typedef {{parent: ?StackNode, code: FlameFunction, weight: number, self: number, children: StackNode[]}} StackNode */
/** @typedef {[StackNode, number]} FlamePart A node of the tree, and the weight that it adds to a box. */

/** A box of the flame graph: the nodes of one function that a view has merged. Its children are made on demand. */
class FlameBox {
  /** @type {FlameBox[] | undefined} */
  #children;

  /**
   * @param {?FlameBox} parent
   * @param {FlameFunction} code
   * @param {FlamePart[]} parts
   * @param {(part: FlamePart) => FlamePart[]} next What the view shows below a part.
   */
  constructor(parent, code, parts, next) {
    Object.assign(this, { parent, code, parts, next });
    this.weight = parts.reduce((sum, [, weight]) => sum + weight, 0);
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** @returns {FlameBox[]} The heaviest first. */
  get children() {
    if (!this.#children) {
      const groups = new Map();
      for (const part of this.parts.flatMap(this.next)) {
        if (!groups.has(part[0].code)) groups.set(part[0].code, []);
        groups.get(part[0].code).push(part);
      }
      const boxes = [...groups].map(([code, parts]) => new FlameBox(this, code, parts, this.next));
      this.#children = boxes.sort((a, b) => b.weight - a.weight);
    }
    return this.#children;
  }

  /**
   * Follows a path down from this box, as far as the path exists.
   * @param {string} path As `pathTo` returns it.
   * @returns {FlameBox}
   */
  descend(path) {
    let box = this;
    for (const id of path.split(".")) {
      const child = box.children.find((one) => String(one.code.id) === id);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/**
 * Returns the ids of the functions below the root and down to a box or a node, joined by dots.
 * @type {(last: FlameBox | StackNode) => string}
 */
const pathTo = (last) => {
  const ids = [];
  for (let at = last; at.parent; at = at.parent) ids.push(at.code.id);
  return ids.reverse().join(".");
};

class StackTree {
  /** @param {{functions: Record<string, [string, string, ?string]>, nodes: [number, number, number][]}} data */
  constructor({ functions, nodes }) {
    /** @type {Map<string, FlameFunction>} */
    this.functions = new Map();
    for (const [id, [name, module, anchor]] of Object.entries(functions)) {
      this.functions.set(id, { id: Number(id), name, module, anchor });
    }
    /** @type {StackNode[]} */
    this.nodes = [];
    for (const [parentIndex, id, weight] of nodes) {
      const parent = this.nodes[parentIndex] ?? null;
      const node = { parent, code: this.functions.get(String(id)), weight, self: weight, children: [] };
      parent?.children.push(node);
      if (parent) parent.self -= weight;
      this.nodes.push(node);
    }
    this.root = this.nodes[0];
  }

  /**
   * Returns the nodes of wanted functions that lie below no other such node, so that recursion counts once.
   * @param {(code: FlameFunction) => boolean} isWanted
   * @returns {StackNode[]} The heaviest first.
   */
  outermost(isWanted) {
    const [found, pending] = [[], [...this.root.children]];
    for (const node of pending) {
      if (isWanted(node.code)) found.push(node);
      else node.children.forEach((child) => pending.push(child));
    }
    return found.sort((a, b) => b.weight - a.weight);
  }

  /**
   * Returns the top box of a view.
   * @param {boolean} showsCallers Whether callers are below a box, in place of callees.
   * @param {FlameFunction} [only] A function whose calls are all merged into the top box.
   * @returns {FlameBox}
   */
  view(showsCallers, only) {
    /** @type {(nodes: StackNode[], key: "weight" | "self") => FlamePart[]} */
    const parts = (nodes, key) => nodes.filter((node) => node[key] > 0).map((node) => [node, node[key]]);
    /** @type {(part: FlamePart) => FlamePart[]} */
    const callers = ([node, weight]) => {
      if (node === this.root) return parts(this.nodes.slice(1), "self");
      return node.parent === this.root ? [] : [[node.parent, weight]];
    };
    const top = only ? this.outermost((code) => code === only) : [this.root];
    const next = showsCallers ? callers : ([node]) => parts(node.children, "weight");
    return new FlameBox(null, only ?? this.root.code, parts(top, "weight"), next);
  }
}
