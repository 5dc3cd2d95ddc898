const [words, outcome, shown] = ["words", "outcome", "shown"].map((id) => document.getElementById(id));
const rows = [...document.querySelectorAll("#calls tbody tr")].map((row) => ({
  row,
  text: [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase(),
}));

function filter() {
  const wanted = words.value.toLowerCase().split(/\s+/);
  for (const { row, text } of rows) {
    const fits = !outcome.value || row.dataset.outcome === outcome.value;
    row.hidden = !(fits && wanted.every((word) => text.includes(word)));
  }
  shown.textContent = rows.filter(({ row }) => !row.hidden).length;
}

words.addEventListener("input", filter);
outcome.addEventListener("input", filter);
