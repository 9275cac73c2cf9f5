// Searches and sorts the curves, and widens the boxes of the flame graph.
"use strict";

const cards = [...document.querySelectorAll("#curves article")];

document.querySelector("#search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const card of cards) card.hidden = !card.dataset.name.toLowerCase().includes(wanted);
});

document.querySelector("#order")?.addEventListener("change", (event) => {
  const key = event.target.value;
  cards.sort(({ dataset: a }, { dataset: b }) => (key === "name" ? a.name.localeCompare(b.name) : a[key] - b[key]));
  document.querySelector("#curves").append(...cards);
});

document.querySelector(".flame")?.addEventListener("click", ({ target, currentTarget: flame }) => {
  if (target.tagName !== "B") return;
  for (const box of flame.querySelectorAll(".open")) box.classList.remove("open");
  for (let box = target.parentElement; flame.contains(box); box = box.parentElement.parentElement) box.classList.add("open");
});
