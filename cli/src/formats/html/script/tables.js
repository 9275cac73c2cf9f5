// Sorts and filters the tables. In a tree, rows are sorted among their siblings, and a match keeps its ancestors.
"use strict";

/** @typedef {{element: HTMLTableRowElement, text: string, children: TableRow[]}} TableRow */

/**
 * Returns the rows at the top of a table's tree, which in a flat table are all of them.
 * @param {HTMLTableElement} table
 * @returns {TableRow[]}
 */
function readRows(table) {
  const MAX_INDENT = 16;
  const siblingsAtDepth = [[]];
  for (const row of table.tBodies[0].rows) {
    const [depth, children] = [Number(row.dataset.depth ?? 0), []];
    const words = [...row.querySelectorAll(".text")].flatMap((cell) => [...cell.childNodes]);
    const text = words.map((node) => (node.className === "links" ? "" : node.textContent)).join(" ");
    if (depth > 0) row.style.setProperty("--depth", Math.min(depth, MAX_INDENT));
    siblingsAtDepth[depth].push({ element: row, text: text.toLowerCase(), children });
    siblingsAtDepth[depth + 1] = children;
  }
  return siblingsAtDepth[0];
}

/**
 * Returns the order of rows by one column. Empty cells come last in both directions.
 * @type {(column: number, isText: boolean, sign: number) => (a: TableRow, b: TableRow) => number}
 */
const rowOrder = (column, isText, sign) => (a, b) => {
  const [one, other] = [a, b].map((row) => row.element.cells[column]);
  if (!one.firstChild || !other.firstChild) return Number(!one.firstChild) - Number(!other.firstChild);
  if (isText) return sign * one.textContent.localeCompare(other.textContent, "en", { numeric: true });
  return sign * (one.dataset.value - other.dataset.value);
};

/** @param {HTMLTableElement} table */
function setUpTable(table) {
  const FIRST_ROWS = 15;
  const MIN_ROWS_FOR_FILTER = 4;
  const [roots, body, headings] = [readRows(table), table.tBodies[0], [...table.tHead.rows[0].cells]];
  const [total, titles] = [body.rows.length, headings.map((heading) => heading.textContent)];
  const [findKey, sortKey, orderKey, allKey] = ["find", "sort", "order", "all"].map((key) => `${table.id}.${key}`);

  const filter = element("input", { type: "search", id: `${table.id}-filter`, placeholder: "Filter rows" });
  fillElement(filter, { "aria-label": "Filter the table", autocomplete: "off" }, []);
  const [status, showAll] = [element("span", { class: "note", role: "status" }), element("button", {}, "Show all")];
  if (total >= MIN_ROWS_FOR_FILTER) table.before(element("div", { class: "controls" }, filter));
  table.after(element("div", { class: "controls more" }, status, showAll));
  state.bind(filter, findKey);
  showAll.addEventListener("click", () => state.set({ [allKey]: "1" }));

  for (const heading of headings.filter((one) => !one.matches(".chart"))) {
    const button = element("button", {}, heading.textContent);
    const [first, second] = heading.matches(".text") ? ["ascending", "descending"] : ["descending", "ascending"];
    heading.replaceChildren(button);
    button.addEventListener("click", () => {
      const order = heading.getAttribute("aria-sort") === first ? second : first;
      state.set({ [sortKey]: button.textContent, [orderKey]: order });
    });
  }

  state.watch(table.id, () => {
    const [query, column] = [state.get(findKey).trim().toLowerCase(), titles.indexOf(state.get(sortKey))];
    const direction = state.get(orderKey) === "ascending" ? "ascending" : "descending";
    const order = column < 0 ? () => 0 : rowOrder(column, headings[column].matches(".text"), direction === "ascending" ? 1 : -1);
    /** @type {(rows: TableRow[]) => HTMLTableRowElement[]} */
    const flatten = (rows) =>
      [...rows].sort(order).flatMap((row) => {
        const below = flatten(row.children);
        return below.length > 0 || row.text.includes(query) ? [row.element, ...below] : [];
      });
    const matches = flatten(roots);
    const shown = state.get(allKey) ? matches : matches.slice(0, FIRST_ROWS);
    // On a narrow screen, each figure is shown with the title of its column.
    for (const row of shown) [...row.cells].forEach((cell, index) => (cell.dataset.title = titles[index]));
    body.replaceChildren(...shown);
    drawBars(body);
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column]?.setAttribute("aria-sort", direction);
    status.textContent = shown.length < total ? `${shown.length} of ${total} rows` : "";
    showAll.hidden = shown.length === matches.length;
  });
  table.classList.add("ready");
}

document.querySelectorAll("table.data").forEach(setUpTable);
