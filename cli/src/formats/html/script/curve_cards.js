// Orders, filters and hides the cards of the causal curves, and chooses the scale of their charts.
"use strict";

/** @typedef {{id: string, article: HTMLElement, chart: HTMLElement, points: CurvePoint[], tail: CurvePoint[]}} Card */

/** @type {(card: Card, keys: string[]) => number[]} */
const valuesOfCard = ({ points, tail }, keys) => [...points, ...tail].flatMap((point) => keys.map((key) => point[key] ?? 0));

/**
 * Returns one range for all of `cards`. It holds the intervals of the sure gains, as far as those are within twice the
 * largest gain. A noisy curve or a large loss would flatten all the others, so it may go beyond the range.
 * @type {(cards: Card[]) => GainRange}
 */
const commonRange = (cards) => {
  const judged = cards.filter((card) => card.article.dataset.verdict !== "unsure");
  const gains = (judged.length > 0 ? judged : cards).flatMap((card) => valuesOfCard(card, ["gain"]));
  const sure = cards.filter((card) => card.article.dataset.verdict === "gain");
  const largest = gains.reduce((a, b) => Math.max(a, b), 10);
  const ends = sure.flatMap((card) => valuesOfCard(card, ["high"])).filter((high) => high <= 2 * largest);
  return rangeAround([largest, ...ends, ...gains.map((gain) => Math.max(gain, -largest))]);
};

/** @param {HTMLElement} list */
function setUpCards(list) {
  const FIRST_CARDS = 12;
  /** @type {Map<string, (a: DOMStringMap, b: DOMStringMap) => number>} */
  const orders = new Map([
    ["gain", (a, b) => b.gain - a.gain],
    ["cpu", (a, b) => b.cpu - a.cpu],
    ["name", (a, b) => a.name.localeCompare(b.name, "en", { numeric: true })],
  ]);
  /** @type {Card[]} */
  const cards = [...list.children].map((article, index) => {
    const chart = article.querySelector(".curve");
    return { id: String(index), article, chart, points: readCurve(chart.dataset.points), tail: readCurve(chart.dataset.tail) };
  });
  const hiddenIds = () => state.get("causal.hidden").split(".").filter(Boolean);

  for (const id of ["search", "order", "verdict", "point", "scale"]) state.bind(byId(id), `causal.${id}`);
  byId("all").addEventListener("click", () => state.set({ "causal.all": "1" }));
  byId("unhide").addEventListener("click", () => state.set({ "causal.hidden": "" }));
  for (const { id, article } of cards) {
    article.querySelector(".hide").addEventListener("click", () => {
      const neighbour = article.nextElementSibling ?? article.previousElementSibling;
      state.set({ "causal.hidden": [...hiddenIds(), id].join(".") });
      (neighbour?.querySelector(".hide") ?? byId("unhide")).focus({ preventScroll: true });
    });
  }

  state.watch("causal", () => {
    const [query, verdicts, point] = ["search", "verdict", "point"].map((key) => state.get(`causal.${key}`).trim());
    const [hidden, order] = [hiddenIds(), orders.get(state.get("causal.order")) ?? (() => 0)];
    /** @type {(card: Card) => boolean} */
    const isWanted = ({ id, article: { dataset } }) =>
      !hidden.includes(id) &&
      dataset.name.toLowerCase().includes(query.toLowerCase()) &&
      (!verdicts || verdicts.split(" ").includes(dataset.verdict)) &&
      (!point || point === dataset.point);
    const matches = cards.filter(isWanted).sort((a, b) => order(a.article.dataset, b.article.dataset));
    const shown = state.get("causal.all") ? matches : matches.slice(0, FIRST_CARDS);
    const common = state.get("causal.scale") === "own" ? null : commonRange(shown);
    for (const card of shown) {
      drawCurve(card.chart, card.points, card.tail, common ?? rangeAround(valuesOfCard(card, ["gain", "low", "high"])));
    }
    list.replaceChildren(...shown.map((card) => card.article));
    byId("curve-count").textContent = shown.length < cards.length ? `${shown.length} of ${cards.length} curves` : "";
    byId("all").hidden = shown.length === matches.length;
    byId("unhide").hidden = hidden.length === 0;
    byId("unhide").textContent = `Show ${hidden.length} hidden`;
  });
  list.classList.add("ready");
}

if (byId("curves")) setUpCards(byId("curves"));
