"use strict";

const LEAST_ROWS_TO_FILTER = 4;

function sortBy(table, heading) {
  const descending = heading.getAttribute("aria-sort") === "ascending";
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const sign = descending ? -1 : 1;
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const value = (row) => parseFloat(text(row).replace(/^p|,/g, ""));
  // A cell with no number goes last, whichever way the column is sorted.
  const byValue = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0;
  const byText = (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
  const body = table.tBodies[0];
  const order = heading.classList.contains("number") ? byValue : byText;
  for (const row of [...body.rows].sort(order)) body.append(row);
}

function addFilter(table, title) {
  const rows = [...table.tBodies[0].rows];
  const input = document.createElement("input");
  const count = document.createElement("output");
  Object.assign(input, { type: "search", placeholder: "Filter" });
  input.setAttribute("aria-label", `Filter: ${title.textContent}`);
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    const shown = rows.filter((row) => !row.hidden).length;
    count.textContent = input.value ? `${shown} of ${rows.length}` : "";
  });
  title.after(count, input);
}

for (const holder of document.querySelectorAll(".table")) {
  const table = holder.querySelector("table");
  for (const heading of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(table, heading));
    heading.append(button);
  }
  if (table.tBodies[0].rows.length >= LEAST_ROWS_TO_FILTER) {
    addFilter(table, holder.querySelector(".title"));
  }
}
