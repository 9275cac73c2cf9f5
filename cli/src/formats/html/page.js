// Filters and sorts the cards of the causal curves, and zooms the flame graph.
"use strict";

const cards = [...document.querySelectorAll("#curves article")];
const [search, order, showAll] = ["#search", "#order", "#all"].map((id) => document.querySelector(id));
let maxShown = 12;

function sortAndFilterCards() {
  const [query, key] = [search.value.trim().toLowerCase(), order.value];
  cards.sort(({ dataset: a }, { dataset: b }) => (key === "name" ? a.name.localeCompare(b.name) : a[key] - b[key]));
  const matches = cards.filter((card) => card.dataset.name.toLowerCase().includes(query));
  for (const card of cards) card.hidden = !matches.slice(0, maxShown).includes(card);
  showAll.hidden = matches.length <= maxShown;
  document.querySelector("#curves").append(...cards);
}

if (cards.length > 0) {
  search.addEventListener("input", sortAndFilterCards);
  order.addEventListener("change", sortAndFilterCards);
  showAll.addEventListener("click", () => {
    maxShown = cards.length;
    sortAndFilterCards();
  });
  sortAndFilterCards();
}

// A click on a frame widens the frame and its callers to the full width.
document.querySelector(".flame")?.addEventListener("click", ({ target, currentTarget: flame }) => {
  if (target.tagName !== "B") return;
  for (const box of flame.querySelectorAll(".open")) box.classList.remove("open");
  for (let box = target.parentElement; flame.contains(box); box = box.parentElement.parentElement) box.classList.add("open");
});
