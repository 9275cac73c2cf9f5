// Searches and sorts the curves, and widens the boxes of the flame graph.
"use strict";

const cards = [...document.querySelectorAll("#curves article")];
const [search, order, all] = ["#search", "#order", "#all"].map((id) => document.querySelector(id));
let most = 12;

function arrange() {
  const [wanted, key] = [search.value.trim().toLowerCase(), order.value];
  cards.sort(({ dataset: a }, { dataset: b }) => (key === "name" ? a.name.localeCompare(b.name) : a[key] - b[key]));
  const found = cards.filter((card) => card.dataset.name.toLowerCase().includes(wanted));
  for (const card of cards) card.hidden = !found.slice(0, most).includes(card);
  all.hidden = found.length <= most;
  document.querySelector("#curves").append(...cards);
}

if (cards.length > 0) {
  search.addEventListener("input", arrange);
  order.addEventListener("change", arrange);
  all.addEventListener("click", () => {
    most = cards.length;
    arrange();
  });
  arrange();
}

document.querySelector(".flame")?.addEventListener("click", ({ target, currentTarget: flame }) => {
  if (target.tagName !== "B") return;
  for (const box of flame.querySelectorAll(".open")) box.classList.remove("open");
  for (let box = target.parentElement; flame.contains(box); box = box.parentElement.parentElement) box.classList.add("open");
});
