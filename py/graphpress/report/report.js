"use strict";

// A header sorts its table, and a second click reverses it. Empty cells always come last.
for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => {
    const body = header.closest("table").tBodies[0];
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const texts = new Intl.Collator("en", { numeric: true });
    const order = header.classList.contains("number")
      ? (a, b) => Number(a.dataset.value) - Number(b.dataset.value) || 0
      : (a, b) => texts.compare(a.textContent, b.textContent);
    const cells = [...body.rows].map((row) => row.cells[header.cellIndex]);
    cells.sort((a, b) => !a.textContent - !b.textContent || sign * order(a, b));
    body.append(...cells.map((cell) => cell.parentElement));
    header.closest(".table").scrollTop = 0;
  });
}

const filters = document.querySelectorAll("[data-filters]");

function applyFilter(box) {
  const wanted = box.value.trim().toLowerCase();
  for (const item of document.querySelectorAll(box.dataset.filters)) {
    item.hidden = !item.dataset.search.toLowerCase().includes(wanted);
  }
}

for (const box of filters) box.addEventListener("input", () => applyFilter(box));

// A link must not lead to something that a filter hides.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const target = link && document.querySelector(link.getAttribute("href"));
  if (!target?.hidden) return;
  const box = target.closest("section").querySelector("[data-filters]");
  box.value = "";
  applyFilter(box);
});

// The browser's own tooltip comes too slowly for sweeping across hundreds of layers.
document.querySelector(".chart")?.addEventListener("pointerover", (event) => {
  if (event.target.matches(".column")) {
    document.getElementById("pointed").textContent = event.target.textContent;
  }
});
